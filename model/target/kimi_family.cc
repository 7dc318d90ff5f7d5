#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "model/checkpoint/config_checks.h"
#include "model/target/families.h"

namespace dspark {
namespace {

void refuse_unimplemented(const JsonValue& json) {
  refuse_if_true(json, {"attention_bias", "tie_word_embeddings", "use_sliding_window"});
  if (json["use_sliding_window"].boolean_or(true)) refuse_if_present(json, {"sliding_window"});
  // transformers, which writes layer_types, never rotates and has no such key.
  if (!json["mla_use_nope"].boolean_or(json["layer_types"].present())) {
    json["mla_use_nope"].reject("dspark's targets do not rotate; it must be true");
  }
  expect_only(json["num_nextn_predict_layers"], 0);
}

GateFunction read_gate(const JsonValue& json) {
  const std::string name = json["hidden_act"].text_or("silu");
  if (name == "silu") return {};
  if (name != "situ") json["hidden_act"].reject(R"(dspark implements only "silu" and "situ")");
  return {.gate_limit = static_cast<float>(json["activation_situ_beta"].number_or(1, 1e-6, 1e6)),
          .up_limit = static_cast<float>(json["activation_situ_linear_beta"].number_or(0, 1e-6, 1e6))};
}

KdaConfig read_kda(const JsonValue& json) {
  const JsonValue section = json["linear_attn_config"];
  expect_only(section["short_conv_kernel_size"].or_else(json["linear_conv_kernel_dim"]), kConvolutionTaps);
  const JsonValue width = section["head_dim"].or_else(json["linear_head_dim"]);
  const KdaConfig kda{.heads = read_int(section["num_heads"].or_else(json["linear_num_heads"]), 1, kMaxCount),
                      .width = read_int(width, 1, kMaxCount),
                      .lower_bound = static_cast<float>(section["gate_lower_bound"].number_or(0, -100, -1e-6)),
                      .full_rank_gate = section["use_full_rank_gate"].boolean_or(false)};
  if (kda.width % kVectorWidth != 0) width.reject(fmt::format("must be a multiple of {}", kVectorWidth));
  return kda;
}

MoeConfig read_moe(const JsonValue& json, bool packed) {
  expect_only(json["moe_router_activation_func"], "sigmoid");
  expect_only(json["num_expert_group"], 1);
  expect_only(json["topk_group"], 1);
  MoeConfig moe{.experts = read_int(json["num_experts"], 1, kMaxExperts),
                .expert_width = read_int(json["moe_intermediate_size"], 1, kMaxWidth / 16),
                .latent = read_int_or(json["routed_expert_hidden_size"], 0, 1, kMaxWidth),
                .normalise = json["moe_renormalize"].boolean_or(true),
                .scale = static_cast<float>(json["routed_scaling_factor"].number_or(1, 1e-6, 1e6)),
                .packed = packed};
  moe.per_token = read_int(json["num_experts_per_token"], 1, moe.experts);
  moe.shared_width = moe.expert_width * read_int(json["num_shared_experts"], 1, 16);
  if (moe.latent > 0 && !json["latent_moe_use_norm"].boolean_or(false)) {
    json["latent_moe_use_norm"].reject("dspark implements routed_expert_hidden_size only with its norm");
  }
  return moe;
}

/// For each layer, whether one of transformers' lists says `yes`.
std::vector<bool> read_layer_types(const JsonValue& list, int depth, std::string_view yes, std::string_view no) {
  std::vector<bool> flags;
  for (const JsonValue& type : list.elements()) {
    if (type.text() != yes && type.text() != no) type.reject(fmt::format(R"(must be "{}" or "{}")", yes, no));
    flags.push_back(type.text() == yes);
  }
  if (std::ssize(flags) < depth) list.reject(fmt::format("must name each of the {} layers", depth));
  return flags;
}

std::vector<bool> read_kda_layers(const JsonValue& json, int depth) {
  if (json["layer_types"].present()) {
    return read_layer_types(json["layer_types"], depth, "linear_attention", "full_attention");
  }
  // Both lists count from 1. Their ends may lie past the depth of a model that was cut short.
  const std::vector<int64_t> kda = json["linear_attn_config"]["kda_layers"].integers(1, kMaxCount);
  const JsonValue others = json["linear_attn_config"]["full_attn_layers"];
  const std::vector<int64_t> mla = others.integers(1, kMaxCount);
  std::vector<bool> flags;
  for (int l = 1; l <= depth; ++l) {
    flags.push_back(std::ranges::count(kda, l) > 0);
    if (flags.back() == (std::ranges::count(mla, l) > 0)) {
      others.reject(fmt::format("layer {}, counting from 1, must be in either this or kda_layers", l));
    }
  }
  return flags;
}

std::vector<bool> read_moe_layers(const JsonValue& json, int depth) {
  if (json["mlp_layer_types"].present()) return read_layer_types(json["mlp_layer_types"], depth, "sparse", "dense");
  const bool has_experts = read_int_or(json["num_experts"], 0, 0, kMaxExperts) > 0;
  const int first = read_int_or(json["first_k_dense_replace"], 0, 0, kMaxCount);
  const int every = read_int_or(json["moe_layer_freq"], 1, 1, kMaxCount);
  std::vector<bool> flags(depth);
  for (int l = first; l < depth; ++l) flags[l] = has_experts && l % every == 0;
  return flags;
}

std::vector<LayerKind> read_layers(const JsonValue& json) {
  const int depth = read_int(json["num_hidden_layers"], 1, kMaxCount);
  const std::vector<bool> kda = read_kda_layers(json, depth);
  const std::vector<bool> moe = read_moe_layers(json, depth);
  std::vector<LayerKind> layers(depth);
  for (int l = 0; l < depth; ++l) layers[l] = {.kda = kda[l], .moe = moe[l]};
  return layers;
}

}  // namespace

void read_kimi_layers(const JsonValue& json, bool packed_experts, TargetConfig& config) {
  refuse_unimplemented(json);
  config.layers = read_layers(json);
  config.gate = read_gate(json);
  config.residual_block = read_int_or(json["attn_res_block_size"], 0, 1, kMaxCount);
  MlaShape mla = read_mla_shape(json);
  mla.output_gate = json["mla_use_output_gate"].boolean_or(false);
  config.attention = mla;
  // Nothing is rotated, but the channels that would be are still there, and count in the scale.
  config.rope.softmax_scale = 1 / std::sqrt(static_cast<float>(mla.nope_dim + mla.rope_dim));
  // Moonshot's reference and transformers both give the two latent norms this, whatever `rms_norm_eps` says.
  config.attention_epsilon = 1e-6F;
  config.kda = read_kda(json);
  if (std::ranges::any_of(config.layers, &LayerKind::moe)) config.moe = read_moe(json, packed_experts);
}

}  // namespace dspark
