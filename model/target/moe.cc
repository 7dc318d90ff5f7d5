#include "model/target/moe.h"

#include "kernels/ops/elementwise.h"

namespace dspark {

MoeActivations MoeActivations::allocate(Arena& arena, const MoeConfig& config, const TargetShape& shape, int rows) {
  const int choices = rows * config.per_token;
  const int latent = padded(config.latent);
  return {.scores = arena.matrix<float>(rows, config.experts),
          .choices = arena.matrix<Choice>(rows, config.per_token),
          .starts = arena.array<int32_t>(shape.experts.size() + 1),
          .experts = MlpActivations::allocate(arena, choices, padded(config.expert_width)),
          .products = arena.matrix<Bf16>(choices, latent > 0 ? latent : shape.hidden),
          .latent = arena.matrix<Bf16>(rows, latent),
          .normed_latent = arena.matrix<Bf16>(rows, latent),
          .routed = arena.matrix<Bf16>(rows, shape.hidden),
          .shared = MlpActivations::allocate(arena, rows, padded(shape.shared))};
}

MoeActivations MoeActivations::first_rows(int rows) const {
  MoeActivations a = *this;
  a.scores.rows = a.choices.rows = a.latent.rows = a.normed_latent.rows = a.routed.rows = rows;
  a.products.rows = rows * choices.cols;
  a.experts = experts.first_rows(a.products.rows);
  a.shared = shared.first_rows(rows);
  return a;
}

Moe::Moe(const TargetParts& parts, int layer)
    : config_(parts.config.moe),
      own_experts_(parts.shape.experts),
      router_(parts.weights.matrix("router", layer).first_rows(config_.experts)),
      bias_(parts.weights.floats("router_bias", layer).data),
      experts_{parts.weights.linear("experts_gate_up", layer), parts.weights.linear("experts_down", layer),
               parts.config.gate},
      shared_{parts.weights.linear("gate_up_proj", layer), parts.weights.linear("down_proj", layer), parts.config.gate},
      to_latent_(parts.weights.linear("routed_expert_down_proj", layer)),
      latent_norm_(parts.norm("routed_expert_norm", layer, config_.latent)),
      latent_columns_{parts.shape.latent.begin, parts.shape.latent.begin + padded(parts.shape.latent)},
      from_latent_(parts.weights.linear("routed_expert_up_proj", layer)) {}

void Moe::forward(const TargetPass& pass, Matrix<const Bf16> in, const MoeActivations& a, Matrix<Bf16> out) const {
  Operations& ops = pass.ops;
  ops.run(Route{.rows = pass.blocks.rows,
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
    pass.group.reduce(a.latent, {.norm = latent_norm_, .out = a.normed_latent});
    ops.run(Linear{a.normed_latent.columns(latent_columns_), from_latent_, a.routed});
  }
  shared_.forward(ops, in, a.shared, out);
  ops.run(Add{{out, a.routed}});
}

void Moe::run_experts(Operations& ops, Matrix<const Bf16> in, const MoeActivations& a, Matrix<Bf16> out) const {
  ops.run(DispatchRows{a.choices, in, a.products});
  experts_.forward(ops, a.products, a.experts, a.products, {a.starts});
  ops.run(CombineExperts{a.choices, a.products, out});
}

}  // namespace dspark
