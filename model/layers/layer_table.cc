#include "model/layers/layer_table.h"

#include <fmt/core.h>

#include "model/weights/shard.h"

namespace dspark {

TensorName LayerTable::weight(std::string_view module) const { return {fmt::format("{}{}.weight", prefix, module)}; }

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

std::vector<Slice> LayerTable::latent_projections(const MlaShape& mla) const {
  const Slice row{weight("self_attn.kv_a_proj_with_mqa"), sections({mla.latent_rank, mla.rope_dim}), whole(hidden)};
  if (mla.query_rank == 0) return {row};
  return {{weight("self_attn.q_a_proj"), whole(mla.query_rank), whole(hidden)}, row};
}

void LayerTable::add_mla_heads(const MlaShape& mla, Range heads, WeightFormat format) const {
  const Axis query_heads = sections({mla.nope_dim, mla.rope_dim}, mla.heads, heads);
  if (mla.query_rank == 0) {
    add("q_b_proj", {{weight("self_attn.q_proj"), query_heads, whole(hidden)}}, format);
  } else {
    add("q_a_layernorm", {vector_slice(weight("self_attn.q_a_layernorm"), mla.query_rank)});
    add("q_b_proj", {{weight("self_attn.q_b_proj"), query_heads, whole(mla.query_rank)}}, format);
  }
  Axis value_heads = sections({mla.value_dim}, mla.heads, heads);
  value_heads.padding = padding_before(heads.begin * mla.value_dim, format);
  add("o_proj", {{weight("self_attn.o_proj"), whole(hidden), value_heads}}, format);

  // Absorbed attention applies each head's key rows, transposed, to the query, and its value rows to the output.
  const TensorName kv_b = weight("self_attn.kv_b_proj");
  const Axis kv_heads = sections({mla.nope_dim, mla.value_dim}, mla.heads, heads);
  std::vector<Slice> keys;
  std::vector<Slice> values;
  for (size_t run = 0; run < kv_heads.runs.size(); run += 2) {
    keys.push_back({kv_b, lone_part(kv_heads.extent, kv_heads.runs[run]), whole(mla.latent_rank), true});
    values.push_back({kv_b, lone_part(kv_heads.extent, kv_heads.runs[run + 1]), whole(mla.latent_rank)});
  }
  add("w_uk", std::move(keys), format).groups = heads.size();
  add("w_uv", std::move(values), format).groups = heads.size();
}

}  // namespace dspark
