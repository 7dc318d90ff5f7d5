#pragma once

#include <algorithm>

#include "kernels/attention.h"
#include "kernels/cache.h"
#include "kernels/segment.h"

namespace dspark {

/// The GPU's GQA kernels hold a tile of queries and outputs in registers.
inline constexpr int kMaxGpuHeadDim = 128;

/// Under batch invariance, a GPU deals each request's pages in turn into this many parts, whatever the batch.
constexpr int fixed_gqa_parts(int kv_heads) { return std::clamp(128 / kv_heads, 2, 16); }

/// A rank's query heads, and the KV heads that they read. The ranks may cut a group anywhere.
struct HeadGroups {
  int heads = 0;
  /// The query heads of one KV head.
  int group = 1;
  /// Those of the first group that lower ranks hold.
  int skipped = 0;

  constexpr int kv_heads() const { return ceil_div(skipped + heads, group); }
  constexpr Range of_kv_head(int index) const {
    return intersection({0, heads}, Range{index * group, (index + 1) * group}.moved(-skipped));
  }
};

/// Grouped-query attention of each request's last rows over that request's cache rows. A KV head's queries are its
/// group's heads of each of those rows, so its keys are read once for all of them. Nothing past a request's length is
/// used.
struct GqaAttention {
  Matrix<const Bf16> queries;  // [rows, heads * head_dim]
  HeadGroups heads;
  GqaCache cache;  // one layer
  Sequences sequences;
  QueryRows rows;
  /// Whether the rows are whole prompts, which have a kernel of their own.
  bool is_prefill = false;
  float scale = 1;
  AttentionMask mask;
  Matrix<Bf16> out;  // as the queries
  /// Only for blocks under batch invariance: attention_parts_bytes() for fixed_gqa_parts().
  std::byte* fixed_parts = nullptr;
  /// A hint: weights that will be read soon. Short contexts leave memory idle, so it can fetch some meanwhile.
  std::span<const std::byte> upcoming;
};

}  // namespace dspark
