#pragma once

#include <string_view>

#include "collectives/group.h"
#include "kernels/operations.h"
#include "kernels/ops/emit_drafts.h"
#include "kernels/ops/markov_chain.h"
#include "kernels/ops/rope_and_cache.h"
#include "model/drafter/draft_vocabulary.h"
#include "model/drafter/drafter_shape.h"
#include "model/layers/blocks.h"
#include "model/weights/weights.h"

namespace dspark {

/// What the drafter's modules are built from.
struct Parts {
  const DrafterConfig& config;
  const ShardShape& shape;
  const Weights& weights;
  Rope rope;
  const DraftVocabulary& vocabulary;
  bool certified_argmax = false;

  Norm norm(const Bf16* weight, int width) const { return {weight, width, config.norm_epsilon}; }
  Norm hidden_norm(std::string_view name, int layer = kNoLayer) const {
    return norm(weights.matrix(name, layer).data, config.hidden);
  }
  Attention attention(int layer) const {
    return {shape.attention, weights, layer, rope, config.rope.softmax_scale, config.norm_epsilon};
  }
};

/// One round's rows and requests, as arrays on the device. Counts include padding.
struct Batch {
  Rows context;
  /// One for each request.
  Blocks blocks;
  const Sampler* samplers = nullptr;
  /// [1 + drafts, requests]: the anchors, then zeros for each step's winners.
  Matrix<Candidate> chain;
  /// [drafts, requests]: more zeros, for the certified argmax's best estimates.
  Matrix<Candidate> favourites;
  DraftToken* results = nullptr;
};

/// What a forward pass runs on, and over.
struct Pass {
  Operations& ops;
  Group& group;
  CacheMemory cache;
  Batch batch;
};

}  // namespace dspark
