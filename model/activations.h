#pragma once

#include "kernels/arena.h"
#include "model/shard.h"

namespace dspark {

/// The context's intermediate values: a row for each position taken in.
struct ContextActivations {
  static ContextActivations allocate(Arena& arena, const DrafterConfig& config, const ShardShape& shape, int rows);
  ContextActivations first_rows(int rows) const;

  Matrix<Bf16> taps;
  Matrix<Bf16> normed_taps;  // only with fc_norm
  Matrix<Bf16> partial;
  Matrix<Bf16> normed;
  Matrix<Bf16> latents;  // every layer's
};

/// The blocks' intermediate values: a row for each token of each block. All layers use the same buffers.
struct Activations {
  static Activations allocate(Arena& arena, const ShardShape& shape, int rows, bool keep_logits);
  Activations first_rows(int rows) const;

  Matrix<Bf16> residual;
  Matrix<Bf16> normed;
  Matrix<Bf16> partial;

  Matrix<Bf16> latents;  // the query's, then the cache row's
  Matrix<Bf16> query_latent;
  Matrix<Bf16> queries;
  Matrix<Bf16> absorbed_queries;
  Matrix<Bf16> attended;
  Matrix<Bf16> values;

  Matrix<Bf16> gate_up;
  Matrix<Bf16> gated;

  Matrix<Bf16> base_logits;
  Matrix<float> logits;  // only if kept
};

}  // namespace dspark
