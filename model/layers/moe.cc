#include "model/layers/moe.h"

#include <fmt/format.h>

#include "kernels/ops/elementwise.h"

namespace dspark {
namespace {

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

}  // namespace

void MoeShard::add_weights(const LayerTable& layer) const {
  const Axis hidden = whole(layer.hidden);
  layer.add("router", {{layer.weight("block_sparse_moe.gate"), whole(config.experts), hidden}});
  layer.add_floats("router_bias",
                   {vector_slice({layer.prefix + "block_sparse_moe.gate.e_score_correction_bias"}, config.experts)});
  add_experts(layer, config, experts);
  layer.add_mlp("block_sparse_moe.shared_experts", "", part(config.shared_width, shared));
  if (config.latent == 0) return;

  const auto routed = [&](const char* name) {
    return layer.weight(fmt::format("block_sparse_moe.routed_expert_{}", name));
  };
  layer.add("routed_expert_down_proj", {{routed("down_proj"), whole(config.latent), hidden}});
  layer.add("routed_expert_norm", {vector_slice(routed("norm"), config.latent)});
  layer.add("routed_expert_up_proj", {{routed("up_proj"), hidden, part(config.latent, latent)}});
}

MoeActivations MoeActivations::allocate(Arena& arena, const MoeShard& shard, int hidden, int rows) {
  const MoeConfig& config = shard.config;
  const int choices = rows * config.per_token;
  const int latent = padded(config.latent);
  return {.scores = arena.matrix<float>(rows, config.experts),
          .choices = arena.matrix<Choice>(rows, config.per_token),
          .starts = arena.array<int32_t>(shard.experts.size() + 1),
          .experts = MlpActivations::allocate(arena, choices, padded(config.expert_width)),
          .expert_rows = arena.matrix<Bf16>(choices, latent > 0 ? latent : hidden),
          .latent = arena.matrix<Bf16>(rows, latent),
          .normed_latent = arena.matrix<Bf16>(rows, latent),
          .routed = arena.matrix<Bf16>(rows, hidden),
          .shared = MlpActivations::allocate(arena, rows, padded(shard.shared))};
}

MoeActivations MoeActivations::first_rows(int rows) const {
  MoeActivations a = *this;
  a.scores.rows = a.choices.rows = a.latent.rows = a.normed_latent.rows = a.routed.rows = rows;
  a.expert_rows.rows = rows * choices.cols;
  a.experts = experts.first_rows(a.expert_rows.rows);
  a.shared = shared.first_rows(rows);
  return a;
}

Moe::Moe(const MoeShard& shard, const Weights& weights, int layer, GateFunction gate, float epsilon)
    : config_(shard.config),
      own_experts_(shard.experts),
      router_(weights.matrix("router", layer).first_rows(config_.experts)),
      bias_(weights.floats("router_bias", layer).data),
      experts_{weights.linear("experts_gate_up", layer), weights.linear("experts_down", layer), gate},
      shared_{weights.linear("gate_up_proj", layer), weights.linear("down_proj", layer), gate},
      to_latent_(weights.linear_if(config_.latent > 0, "routed_expert_down_proj", layer)),
      latent_norm_{weights.matrix_if(config_.latent > 0, "routed_expert_norm", layer).data, config_.latent, epsilon},
      latent_columns_{shard.latent.begin, shard.latent.begin + padded(shard.latent)},
      from_latent_(weights.linear_if(config_.latent > 0, "routed_expert_up_proj", layer)) {}

void Moe::forward(Operations& ops, Group& group, const Rows& rows, Matrix<const Bf16> in, const MoeActivations& a,
                  Matrix<Bf16> out) const {
  ops.run(Route{.rows = rows,
                .in = in,
                .router = router_,
                .bias = bias_,
                .normalise = config_.normalise,
                .scale = config_.scale,
                .experts = own_experts_,
                .scores = a.scores,
                .choices = a.choices,
                .starts = a.starts});
  if (config_.latent == 0) {
    run_experts(ops, in, a, a.routed);
  } else {
    ops.run(Linear{in, to_latent_, a.latent});
    run_experts(ops, a.latent, a, a.latent);
    // The norm is not linear, so this sum cannot wait for the layer's own.
    group.reduce(a.latent, {.norm = latent_norm_, .out = a.normed_latent});
    ops.run(Linear{a.normed_latent.columns(latent_columns_), from_latent_, a.routed});
  }
  shared_.forward(ops, in, a.shared, out);
  ops.run(Add{{out, a.routed}});
}

void Moe::run_experts(Operations& ops, Matrix<const Bf16> in, const MoeActivations& a, Matrix<Bf16> out) const {
  ops.run(DispatchRows{a.choices, in, a.expert_rows});
  experts_.forward(ops, a.expert_rows, a.experts, a.expert_rows, {a.starts});
  ops.run(CombineExperts{a.choices, a.expert_rows, out});
}

}  // namespace dspark
