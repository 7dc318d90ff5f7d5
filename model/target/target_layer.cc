#include "model/target/target_layer.h"

#include "kernels/phase.h"

namespace dspark {

TargetActivations TargetActivations::allocate(Arena& arena, const TargetConfig& config, const TargetShape& shape,
                                              int rows, bool batch_invariant) {
  return {.stream = StreamActivations::allocate(arena, config, shape, rows),
          .kda = KdaActivations::allocate(arena, shape.kda, rows),
          .attention = shape.attention.allocate(arena, rows, batch_invariant),
          .mlp = MlpActivations::allocate(arena, rows, padded(shape.mlp)),
          .moe = MoeActivations::allocate(arena, shape.moe, shape.hidden, rows)};
}

TargetActivations TargetActivations::first_rows(int rows) const {
  return {stream.first_rows(rows), kda.first_rows(rows), attention.first_rows(rows), mlp.first_rows(rows),
          moe.first_rows(rows)};
}

TargetLayer::TargetLayer(const TargetParts& parts, int layer)
    : middle_(ResidualNorm::before_mlp(parts, layer)),
      exit_(layer + 1 < parts.config.depth() ? ResidualNorm::before_attention(parts, layer + 1)
                                             : ResidualNorm::before_head(parts)) {
  const TargetConfig& config = parts.config;
  const LayerKind kind = config.layers[layer];
  if (kind.kda) {
    kda_.emplace(parts.shape.kda, parts.weights, layer, config.kda_layers(layer), config.norm_epsilon);
  } else {
    attention_.emplace(parts.shape.attention, parts.weights, layer, parts.rope, config.rope.softmax_scale,
                       config.attention_epsilon);
  }
  if (kind.moe) {
    moe_.emplace(parts.shape.moe, parts.weights, layer, config.gate, config.norm_epsilon);
  } else {
    mlp_ = {parts.weights.linear("gate_up_proj", layer), parts.weights.linear("down_proj", layer), config.gate};
  }
}

// Each half leaves this rank's partial sum; the residual norm that follows completes it.
void TargetLayer::forward(const TargetPass& pass, const TargetActivations& a) const {
  const Phase phase("target layer");
  const StreamActivations& stream = a.stream;
  if (kda_) kda_->forward(pass.ops, {pass.memory, pass.form, pass.segments}, stream.normed, a.kda, stream.partial);
  if (attention_) attention_->forward(pass.ops, pass.cache, pass.blocks, stream.normed, a.attention, stream.partial);
  middle_.forward(pass, stream);
  if (mlp_) mlp_->forward(pass.ops, stream.normed, a.mlp, stream.partial);
  if (moe_) moe_->forward(pass.ops, pass.group, pass.blocks.rows, stream.normed, a.moe, stream.partial);
  exit_.forward(pass, stream);
}

}  // namespace dspark
