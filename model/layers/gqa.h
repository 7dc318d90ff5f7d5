#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/arena.h"
#include "kernels/ops/gqa_attention.h"
#include "model/layers/attention_shape.h"
#include "model/layers/blocks.h"
#include "model/layers/layer_table.h"
#include "model/weights/shard.h"
#include "model/weights/weights.h"

namespace dspark {

struct NormRopeAndCache;

struct GqaActivations {
  GqaActivations first_rows(int rows) const { return {qkv.first_rows(rows), values.first_rows(rows), attention_parts}; }

  Matrix<Bf16> qkv;
  Matrix<Bf16> values;                   // after the padding
  std::byte* attention_parts = nullptr;  // only under batch invariance
};

/// One rank's share of a model's GQA layers: some query heads, and the KV heads that they read, with their cache. Where
/// ranks cut a group, each holds its KV head.
struct GqaShard {
  GqaShard(const GqaShape& sizes, Shard shard, WeightFormat weights);

  void add_weights(std::span<const LayerTable> layers) const;
  GqaActivations allocate(Arena& arena, int rows, bool batch_invariant) const;
  GqaCache cache(const CacheMemory& memory) const { return {memory, groups.kv_heads(), head_dim}; }
  int layer_bytes_per_token(CacheFormat stored) const {
    return groups.kv_heads() * cache({.format = stored}).row_bytes();
  }
  int kv_width() const { return 2 * groups.kv_heads() * head_dim; }
  int value_width() const { return heads.size() * head_dim; }
  int64_t flops_per_key() const { return int64_t{4} * value_width(); }
  std::vector<GpuLimit> gpu_limits() const { return {{"head_dim", head_dim, kMaxGpuHeadDim}}; }

  GqaShape shape;
  Range heads;
  HeadGroups groups;
  WeightFormat format;
  /// Padded.
  int head_dim;
  /// The zero columns before o_proj's first head.
  int value_padding;
};

/// Grouped-query attention, as in Llama and Qwen, for this rank's heads.
class Gqa {
 public:
  Gqa(const GqaShard& shard, const Weights& weights, const AttentionSetup& setup);

  /// Writes the blocks' own cache rows. `out` is this rank's term of the layer's output.
  void forward(Operations& ops, const CacheMemory& memory, const Blocks& blocks, Activation<const Bf16> in,
               const GqaActivations& a, Matrix<Bf16> out) const;
  void write_context(Operations& ops, const CacheMemory& memory, const Rows& rows, Activation<const Bf16> in,
                     Matrix<Bf16> scratch) const;

 private:
  /// With only the weights of the layers from `place` on.
  NormRopeAndCache norm_rope_and_cache(int place) const;

  GqaShard shard_;
  AttentionSetup setup_;
  // These three are stacked over all layers.
  Weight to_qkv_;
  std::array<Matrix<const Bf16>, 3> biases_;
  std::array<Matrix<const Bf16>, 2> norms_;
  Weight output_;
  /// Only on the first rank, so that the ranks' sum has it once.
  Matrix<const Bf16> output_bias_;
};

}  // namespace dspark
