#include "model/target/target_weights.h"

#include <fmt/core.h>

#include <charconv>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "kernels/ops/delta_attention.h"
#include "model/layers/layer_table.h"

namespace dspark {
namespace {

/// The norm weight of the norm in a mixture's scores, and their projection.
WeightSpec residual_query(const char* name, int layer, const std::string& module, int hidden) {
  Slice projection = vector_slice({module + "_proj.weight"}, hidden);
  projection.shapes = {{1, hidden}};
  return {name, layer, {vector_slice({module + "_norm.weight"}, hidden), projection}};
}

/// What the delta rule reads besides its projections, in fp32.
void add_kda_parameters(const LayerTable& layer, const KdaConfig& kda, const KdaShape& shape) {
  const int total = kda.heads * kda.width;
  const Axis channels = part(total, shape.channels);
  std::vector<Slice> taps;
  for (const char* module : {"self_attn.q_conv1d", "self_attn.k_conv1d", "self_attn.v_conv1d"}) {
    taps.push_back({layer.weight(module), channels, whole(kConvolutionTaps), true, {{total, 1, kConvolutionTaps}}});
  }
  layer.add_floats("conv1d", taps);
  layer.add_floats("dt_bias", {{{layer.prefix + "self_attn.dt_bias"}, {}, channels}});
  // K3 pads its 96 values with zeros.
  const Shapes per_head{{1, 1, kda.heads, 1}, {kda.heads}, {round_up(kda.heads, 128)}};
  layer.add_floats("A_log", {{{layer.prefix + "self_attn.A_log"}, {}, part(kda.heads, shape.heads), false, per_head}});
  layer.add_floats("o_norm", {vector_slice(layer.weight("self_attn.o_norm"), kda.width)});
}

void add_kda_gates(const LayerTable& layer, const KdaConfig& kda, const KdaShape& shape) {
  const Axis hidden = whole(layer.hidden);
  const Axis rank = whole(kda.width);
  const Axis channels = part(kda.heads * kda.width, shape.channels);
  WeightSpec gates{.name = "gates_proj", .layer = layer.index};
  if (shape.low_rank_gate) {
    gates.slices.push_back({layer.weight("self_attn.g_a_proj"), rank, hidden});
    layer.add("g_b_proj", {{layer.weight("self_attn.g_b_proj"), channels, rank}});
  } else {
    gates.slices.push_back({layer.weight("self_attn.g_proj"), channels, hidden});
  }
  gates.slices.push_back({layer.weight("self_attn.b_proj"), part(kda.heads, shape.heads), hidden});

  layer.add("f_b_proj", {{layer.weight("self_attn.f_b_proj"), channels, rank}});
  if (shape.low_rank_forget) {
    gates.slices.push_back({layer.weight("self_attn.f_a_proj"), rank, hidden});
  } else {
    layer.add("f_a_proj", {{layer.weight("self_attn.f_a_proj"), rank, hidden, true}});
    gates.composed = {.rows = shape.forget.size(), .left = "f_b_proj", .right = "f_a_proj"};
  }
  layer.table.push_back(gates);
}

void add_kda(const LayerTable& layer, const KdaConfig& kda, const TargetShape& shape) {
  const Axis hidden = whole(layer.hidden);
  Axis channels = part(kda.heads * kda.width, shape.kda.channels);
  std::vector<Slice> qkv;
  for (const char* module : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}) {
    qkv.push_back({layer.weight(module), channels, hidden});
  }
  layer.add("qkv_proj", qkv, shape.attention_format);
  add_kda_gates(layer, kda, shape.kda);
  add_kda_parameters(layer, kda, shape.kda);
  channels.padding = shape.kda.padding;
  layer.add("o_proj", {{layer.weight("self_attn.o_proj"), hidden, channels}}, shape.attention_format);
}

void add_mla(const LayerTable& layer, const TargetConfig& config, const TargetShape& shape) {
  const MlaShape& mla = config.mla;
  layer.add("qkv_a_proj", layer.latent_projections(mla), shape.attention_format);
  layer.add("kv_a_layernorm", {vector_slice(layer.weight("self_attn.kv_a_layernorm"), mla.latent_rank)});
  layer.add_mla_heads(mla, shape.mla_heads, shape.attention_format);
  if (!config.mla_output_gate) return;
  const Axis values = sections({mla.value_dim}, mla.heads, shape.mla_heads);
  layer.add("g_proj", {{layer.weight("self_attn.g_proj"), values, whole(layer.hidden)}});
}

void add_experts(const LayerTable& layer, const MoeConfig& moe, Range experts) {
  const Axis outer = whole(moe.latent > 0 ? moe.latent : layer.hidden);
  const Axis inner = whole(moe.expert_width);
  std::vector<Slice> gate_up;
  std::vector<Slice> down;
  for (int e = experts.begin; e < experts.end; ++e) {
    const auto matrix = [&](int w) { return layer.weight(fmt::format("block_sparse_moe.experts.{}.w{}", e, w)); };
    gate_up.push_back({matrix(1), inner, outer});
    gate_up.push_back({matrix(3), inner, outer});
    down.push_back({matrix(2), outer, inner});
  }
  const WeightFormat format = moe.packed ? WeightFormat::kMxfp4 : WeightFormat::kBf16;
  const auto add = [&](const char* name, std::vector<Slice> slices) {
    WeightSpec& entry = layer.add(name, std::move(slices), format);
    entry.groups = experts.size();
    entry.own_tensors = true;
  };
  add("experts_gate_up", std::move(gate_up));
  add("experts_down", std::move(down));
}

void add_moe(const LayerTable& layer, const MoeConfig& moe, const TargetShape& shape) {
  const Axis hidden = whole(layer.hidden);
  layer.add("router", {{layer.weight("block_sparse_moe.gate"), whole(moe.experts), hidden}});
  layer.add_floats("router_bias",
                   {vector_slice({layer.prefix + "block_sparse_moe.gate.e_score_correction_bias"}, moe.experts)});
  add_experts(layer, moe, shape.experts);
  layer.add_mlp("block_sparse_moe.shared_experts", "", part(moe.shared_width, shape.shared));
  if (moe.latent == 0) return;

  const auto routed = [&](const char* name) {
    return layer.weight(fmt::format("block_sparse_moe.routed_expert_{}", name));
  };
  layer.add("routed_expert_down_proj", {{routed("down_proj"), whole(moe.latent), hidden}});
  layer.add("routed_expert_norm", {vector_slice(routed("norm"), moe.latent)});
  layer.add("routed_expert_up_proj", {{routed("up_proj"), hidden, part(moe.latent, shape.latent)}});
}

void add_layer(const LayerTable& layer, const TargetConfig& config, const TargetShape& shape) {
  layer.add_norms();
  if (config.residual_block > 0) {
    for (const char* site : {"self_attention_res", "mlp_res"}) {
      layer.table.push_back(residual_query(site, layer.index, layer.prefix + site, config.hidden));
    }
  }
  const LayerKind kind = config.layers[layer.index];
  kind.kda ? add_kda(layer, config.kda, shape) : add_mla(layer, config, shape);
  // transformers saves a dense MLP under the name of the sparse ones.
  kind.moe ? add_moe(layer, config.moe, shape) : layer.add_mlp("mlp", "block_sparse_moe", part(config.mlp, shape.mlp));
}

/// The routed expert that a tensor belongs to, if any.
std::optional<int> expert_of(std::string_view name) {
  constexpr std::string_view kModule = ".block_sparse_moe.experts.";
  const size_t place = name.find(kModule);
  if (place == std::string_view::npos) return std::nullopt;
  name.remove_prefix(place + kModule.size());
  uint16_t expert = 0;
  const bool is_number = std::from_chars(name.data(), name.data() + name.size(), expert).ec == std::errc();
  return is_number ? std::optional<int>(expert) : std::nullopt;
}

}  // namespace

WeightTable target_weights(const TargetConfig& config, const TargetShape& shape) {
  if (shape.attention_format != WeightFormat::kBf16 && config.mla.value_dim != shape.mla.value_dim) {
    refuse(
        "target.weights is fp8, which needs the target's v_head_dim to be a multiple of {}, but it is {}; use stored",
        kVectorWidth, config.mla.value_dim);
  }
  const std::string model = config.prefix + "model.";
  const Axis hidden = whole(config.hidden);
  const Axis tokens = part(config.vocabulary, shape.vocabulary);
  WeightTable table;
  table.push_back({.name = "embed_tokens", .slices = {{{model + "embed_tokens.weight"}, tokens, hidden}}});
  for (int layer = 0; layer < config.depth(); ++layer) {
    add_layer({table, layer, fmt::format("{}layers.{}.", model, layer), config.hidden}, config, shape);
  }
  if (config.residual_block > 0) {
    table.push_back(residual_query("output_attn_res", kNoLayer, model + "output_attn_res", config.hidden));
  }
  table.push_back({"final_norm", kNoLayer, {vector_slice({model + "norm.weight"}, config.hidden)}});
  table.push_back({"lm_head", kNoLayer, {{{config.prefix + "lm_head.weight"}, tokens, hidden}}});
  return table;
}

WeightFiles open_target_files(const WeightTable& table, const TargetConfig& config, const TargetShape& shape,
                              const std::filesystem::path& folder) {
  // Whatever else another rank's expert holds is for that rank to refuse.
  WeightFiles files(table, folder, "", [&](std::string_view name) {
    if (name.starts_with("vision_tower.") || name.starts_with("mm_projector.")) return true;
    const std::optional<int> expert = expert_of(name);
    return expert && *expert < config.moe.experts && !shape.experts.contains(*expert);
  });
  for (const WeightSpec& entry : table) {
    if (entry.format != WeightFormat::kMxfp4) continue;
    for (const Slice& slice : entry.slices) {
      // Loading would quantise it, and so change the model.
      if (files[slice.tensor].mxfp4_row(0).quants == nullptr) {
        refuse("{}: {} is not stored as MXFP4, which config.json says of the experts", folder.string(),
               slice.tensor.name);
      }
    }
  }
  return files;
}

}  // namespace dspark
