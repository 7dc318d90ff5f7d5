#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/attention.h"
#include "kernels/cache.h"
#include "kernels/segment.h"

namespace dspark {

/// The GPU's attention kernels hold a tile of queries and outputs in registers.
inline constexpr int kMaxGpuLatentWidth = 512;
inline constexpr int kMaxGpuCacheRowWidth = 576;

/// Under batch invariance, a GPU deals each request's pages in turn into this many parts: enough for one request to
/// fill it, and a number that no batch changes.
constexpr int fixed_mla_parts(int heads) { return std::clamp(1024 / heads, 2, 128); }

/// Absorbed latent attention of each request's block over that request's cache rows. A row is the key, and its latent
/// part the value. Every head of every block row shares them, so the kernels see only rows x heads queries.
/// Nothing past a request's length is used.
struct MlaAttention {
  const Bf16* queries = nullptr;  // [rows, heads, latent + rope], with room for requests x rows.most
  QueryRows rows;
  int heads = 0;
  LatentCache cache;  // one layer
  Sequences sequences;
  float scale = 1;
  AttentionMask mask;
  Bf16* out = nullptr;  // [rows, heads, latent]
  /// Only under batch invariance: attention_parts_bytes() for fixed_mla_parts().
  std::byte* fixed_parts = nullptr;
  /// A hint: weights that will be read soon. Short contexts leave memory idle, so it can fetch some meanwhile.
  std::span<const std::byte> upcoming;

  /// Which of a request's `length` keys one of its queries sees. Past the last query, that one repeats.
  constexpr Range visible_keys(int length, int block_rows, int query) const {
    return mask.visible(length, block_rows, std::min(query / heads, block_rows - 1));
  }
};

}  // namespace dspark
