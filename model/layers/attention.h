#pragma once

#include <variant>

#include "dspark/step.h"
#include "model/checkpoint/rope_config.h"
#include "model/layers/cache_layout.h"
#include "model/layers/gqa.h"
#include "model/layers/mla.h"

namespace dspark {

/// Only those of the model's own kind have memory.
struct AttentionActivations {
  AttentionActivations first_rows(int rows) const { return {mla.first_rows(rows), gqa.first_rows(rows)}; }

  MlaActivations mla;
  GqaActivations gqa;
};

/// One rank's share of a model's attention layers, which are all of one kind.
struct AttentionShard {
  AttentionShard(const AttentionShape& shape, Shard shard, WeightFormat format, CacheLayout cache_layout);

  /// Each layer's tensors are named `prefix`, its index and a dot. The projections that read a layer's input lie in one
  /// matrix, so that a drafter's context takes all layers' key and value rows in one GEMM with no second copy.
  void add_weights(WeightTable& table, std::string_view prefix, int hidden) const;
  AttentionActivations allocate(Arena& arena, int rows, bool batch_invariant) const;
  /// What a token takes of the layer at this place in the layout.
  CacheLayerSpec cache_layer(int place, CacheFormat format) const;

  Range heads() const;
  /// The keys and values that one layer projects for one token, and their size in the cache.
  int kv_width() const;
  int64_t layer_bytes_per_token(CacheFormat format) const;
  int64_t bytes_per_token(CacheFormat format) const {
    return std::ssize(layout.layers()) * layer_bytes_per_token(format);
  }
  /// The width of o_proj's input.
  int value_width() const;
  /// The work of one layer, for one block row.
  int64_t flops_per_key() const;
  std::vector<GpuLimit> gpu_limits() const;

  std::variant<MlaShard, GqaShard> kind;
  CacheLayout layout;
};

/// One attention layer.
class Attention {
 public:
  /// `scale` multiplies the scores. `epsilon` is that of the norms within attention.
  Attention(const AttentionShard& shard, const Weights& weights, int layer, const Rope& rope, double scale,
            float epsilon);

  /// Writes the blocks' own cache rows. `out` is this rank's term of the layer's output.
  void forward(Operations& ops, const CacheView& cache, const Blocks& blocks, Activation<const Bf16> in,
               const AttentionActivations& a, Matrix<Bf16> out) const;
  /// Writes the cache rows of all the model's layers from the same input. `scratch` is [rows, layers * kv_width()].
  void write_context(Operations& ops, const CacheView& cache, const Rows& rows, Activation<const Bf16> in,
                     Matrix<Bf16> scratch) const;

 private:
  std::variant<Mla, Gqa> kind_;
  int place_;
};

/// Puts the config's frequencies into `arena`, on `device`.
Rope upload_rope(const RopeConfig& config, Arena& arena, Device& device);

}  // namespace dspark
