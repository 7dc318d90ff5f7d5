#pragma once

#include <string_view>

#include "collectives/group.h"
#include "kernels/ops/delta_attention.h"
#include "kernels/ops/sampling.h"
#include "model/layers/blocks.h"
#include "model/target/target_shape.h"
#include "model/weights/weights.h"

namespace dspark {

/// What the target's modules are built from.
struct TargetParts {
  const TargetConfig& config;
  const TargetShape& shape;
  const Weights& weights;
  Rope rope;

  Norm norm(std::string_view name, int layer, int width) const {
    return {weights.matrix(name, layer).data, width, config.norm_epsilon};
  }
};

/// What a forward pass of the target runs on, and over. All its arrays are on the device.
struct TargetPass {
  Operations& ops;
  Group& group;
  CacheView cache;
  DeltaMemory memory;
  DeltaForm form = DeltaForm::kRecurrent;

  Blocks blocks;
  /// One for each request. It is one sequence, unless it is a piece of a prompt in several blocks.
  Segments segments;
  /// Only for prompts, which need no other logits: each segment's last row.
  const int32_t* last_rows = nullptr;
  /// One for each segment, zero at first.
  VerifyResult* verify_results = nullptr;
  /// Only for sampling: what the drafts were drawn from, in the row of each segment's `state`.
  Matrix<const Distribution> distributions;
};

}  // namespace dspark
