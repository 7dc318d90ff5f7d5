#include "model/layers/layer_table.h"

#include <fmt/core.h>

#include "base/error.h"

namespace dspark {

Slice vector_slice(TensorName name, Axis kept) { return {.tensor = std::move(name), .cols = std::move(kept)}; }

TensorName LayerTable::weight(std::string_view module) const { return {fmt::format("{}{}.weight", prefix, module)}; }

TensorName LayerTable::bias(std::string_view module) const { return {fmt::format("{}{}.bias", prefix, module)}; }

WeightSpec& LayerTable::add(const char* name, std::vector<Slice> slices, WeightFormat format) const {
  return table.emplace_back(WeightSpec{.name = name, .layer = index, .slices = std::move(slices), .format = format});
}

void LayerTable::add_norms() const {
  for (const char* name : {"input_layernorm", "post_attention_layernorm"})
    add(name, {vector_slice(weight(name), hidden)});
}

void LayerTable::add_mlp(std::string_view module, std::string_view alias, const Axis& inner,
                         WeightFormat format) const {
  const auto projection = [&](const char* name) {
    const auto in = [&](std::string_view parent) { return weight(fmt::format("{}.{}", parent, name)).name; };
    return TensorName{in(module), alias.empty() ? "" : in(alias)};
  };
  const Axis outer = whole(hidden);
  add("gate_up_proj", {{projection("gate_proj"), inner, outer}, {projection("up_proj"), inner, outer}}, format);
  add("down_proj", {{projection("down_proj"), outer, inner}}, format);
}

void check_unpadded(std::string_view key, int width, WeightFormat format) {
  if (format == WeightFormat::kBf16 || width == padded(width)) return;
  refuse("{} weights need {} to be a multiple of {}, but it is {}; leave them in bf16", name_of(format), key,
         kVectorWidth, width);
}

}  // namespace dspark
