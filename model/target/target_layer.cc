#include "model/target/target_layer.h"

#include <cmath>

#include "kernels/ops/elementwise.h"
#include "kernels/phase.h"

namespace dspark {
namespace {

Mla make_mla(const TargetParts& parts, int layer) {
  const MlaShape& mla = parts.config.mla;
  const auto latent_norm = [&](const char* name, int width) {
    return Norm{parts.weights.matrix(name, layer).data, width, TargetConfig::kLatentNormEpsilon};
  };
  // Nothing is rotated, but the channels that would be are still there, and count in the scale.
  return {parts.weights,
          layer,
          {.cache_layer = parts.config.mla_layers(layer),
           .scale = 1 / std::sqrt(static_cast<float>(mla.nope_dim + mla.rope_dim)),
           .causal = true,
           .to_latents = parts.weights.linear("qkv_a_proj", layer),
           .query_norm = latent_norm("q_a_layernorm", mla.query_rank),
           .latent_norm = latent_norm("kv_a_layernorm", mla.latent_rank)}};
}

}  // namespace

TargetActivations TargetActivations::allocate(Arena& arena, const TargetConfig& config, const TargetShape& shape,
                                              int rows, bool batch_invariant) {
  return {.stream = StreamActivations::allocate(arena, config, shape, rows),
          .kda = KdaActivations::allocate(arena, shape.kda, rows),
          .mla = MlaActivations::allocate(
              arena, shape.mla, rows,
              {shape.attention_format, shape.value_padding, batch_invariant, config.mla_output_gate}),
          .mlp = MlpActivations::allocate(arena, rows, padded(shape.mlp)),
          .moe = MoeActivations::allocate(arena, config.moe, shape, rows)};
}

TargetActivations TargetActivations::first_rows(int rows) const {
  return {stream.first_rows(rows), kda.first_rows(rows), mla.first_rows(rows), mlp.first_rows(rows),
          moe.first_rows(rows)};
}

TargetLayer::TargetLayer(const TargetParts& parts, int layer)
    : middle_(ResidualNorm::before_mlp(parts, layer)),
      exit_(layer + 1 < parts.config.depth() ? ResidualNorm::before_attention(parts, layer + 1)
                                             : ResidualNorm::before_head(parts)) {
  const LayerKind kind = parts.config.layers[layer];
  if (kind.kda) {
    kda_.emplace(parts, layer);
  } else {
    mla_ = make_mla(parts, layer);
    mla_gate_ = parts.weights.linear("g_proj", layer);
  }
  if (kind.moe) {
    moe_.emplace(parts, layer);
  } else {
    mlp_ = {parts.weights.linear("gate_up_proj", layer), parts.weights.linear("down_proj", layer), parts.config.gate};
  }
}

// Each half leaves this rank's partial sum; the residual norm that follows completes it.
void TargetLayer::forward(const TargetPass& pass, const TargetActivations& a) const {
  const Phase phase("target layer");
  const StreamActivations& stream = a.stream;
  if (kda_) kda_->forward(pass, stream.normed, a.kda, stream.partial);
  if (mla_) attend_with_mla(pass, a);
  middle_.forward(pass, stream);
  if (mlp_) mlp_->forward(pass.ops, stream.normed, a.mlp, stream.partial);
  if (moe_) moe_->forward(pass, stream.normed, a.moe, stream.partial);
  exit_.forward(pass, stream);
}

void TargetLayer::attend_with_mla(const TargetPass& pass, const TargetActivations& a) const {
  mla_->attend(pass.ops, pass.cache, pass.blocks, a.stream.normed, a.mla);
  if (a.mla.gates) {
    pass.ops.run(Linear{a.stream.normed, mla_gate_, a.mla.gates});
    pass.ops.run(SigmoidGate{{mla_->head_values(a.mla), a.mla.gates}});
  }
  mla_->project(pass.ops, a.mla, a.stream.partial);
}

}  // namespace dspark
