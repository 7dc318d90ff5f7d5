#pragma once

#include <string_view>

#include "model/shard.h"
#include "model/weights.h"

namespace dspark {

/// What the drafter's modules are built from.
struct Parts {
  const DrafterConfig& config;
  const ShardShape& shape;
  const Weights& weights;
  Rotation rotation;

  Norm norm(const Bf16* gain, int width) const { return {gain, width, config.norm_epsilon}; }
  Norm hidden_norm(std::string_view name, int layer = kNoLayer) const {
    return norm(weights.matrix(name, layer).data, config.hidden);
  }
  /// With the gains of `layer` and all after it.
  Norm latent_norm(int layer) const {
    return norm(weights.matrix("kv_a_layernorm").row(layer), config.mla.latent_rank);
  }
};

}  // namespace dspark
