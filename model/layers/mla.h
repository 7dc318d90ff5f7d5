#pragma once

#include <span>
#include <vector>

#include "kernels/arena.h"
#include "kernels/ops/add_norm.h"
#include "model/layers/attention_shape.h"
#include "model/layers/blocks.h"
#include "model/layers/layer_table.h"
#include "model/weights/shard.h"
#include "model/weights/weights.h"

namespace dspark {

struct MlaActivations {
  MlaActivations first_rows(int rows) const;

  Matrix<Bf16> latents;  // the query's, if it has one, then the cache row's
  Activation<Bf16> query_latent;
  Matrix<Bf16> queries;
  Matrix<Bf16> absorbed_queries;
  Matrix<Bf16> attended;
  Matrix<Bf16> values;                   // after the padding
  Matrix<Bf16> gates;                    // only with an output gate
  std::byte* attention_parts = nullptr;  // only under batch invariance
};

/// One rank's share of a model's MLA layers: some heads, and the whole of the latents and the cache.
struct MlaShard {
  MlaShard(const MlaShape& sizes, Shard shard, WeightFormat weights);

  void add_weights(std::span<const LayerTable> layers) const;
  MlaActivations allocate(Arena& arena, int rows, bool batch_invariant) const;
  LatentCache cache(const CacheMemory& memory) const { return {memory, own.latent_rank, own.rope_dim}; }
  int layer_bytes_per_token(CacheFormat stored) const { return cache({.format = stored}).row_bytes(); }
  int kv_width() const { return own.latent_rank + own.rope_dim; }
  int value_width() const { return own.heads * own.value_dim; }
  /// A cache row is multiplied once whole, as a key, and once more without its rotated part, as a value.
  int64_t flops_per_key() const { return int64_t{2} * own.heads * (kv_width() + own.latent_rank); }
  std::vector<GpuLimit> gpu_limits() const;

  MlaShape shape;
  Range heads;
  WeightFormat format;
  /// The rank's sizes, padded as they lie in memory.
  MlaShape own;
  /// The zero columns before o_proj's first head.
  int value_padding;
};

/// Multi-head latent attention in its absorbed form, for this rank's heads: the key projection moves onto the query
/// and the value projection onto the output, so that all heads attend to the cache rows themselves.
class Mla {
 public:
  Mla(const MlaShard& shard, const Weights& weights, const AttentionSetup& setup);

  /// Writes the blocks' own cache rows. `out` is this rank's term of the layer's output.
  void forward(Operations& ops, const CacheMemory& memory, const Blocks& blocks, Activation<const Bf16> in,
               const MlaActivations& a, Matrix<Bf16> out) const;
  void write_context(Operations& ops, const CacheMemory& memory, const Rows& rows, Activation<const Bf16> in,
                     Matrix<Bf16> scratch) const;

 private:
  Norm latent_norm(int place) const { return {latent_norms_.row(place), shard_.shape.latent_rank, setup_.epsilon}; }

  MlaShard shard_;
  AttentionSetup setup_;
  /// These two are stacked over all layers.
  Weight to_latents_;
  Matrix<const Bf16> latent_norms_;
  Norm query_norm_;
  Weight to_queries_;
  Weight absorb_keys_;
  Weight to_values_;
  Weight to_gates_;
  Weight output_;
};

}  // namespace dspark
