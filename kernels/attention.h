#pragma once

#include "kernels/cache.h"

namespace dspark {

/// The GPU's attention kernels hold a tile of queries and outputs in registers.
inline constexpr int kMaxGpuLatentWidth = 512;
inline constexpr int kMaxGpuCacheRowWidth = 576;

/// Absorbed latent attention of each request's block over that request's cache rows. A row is the key, and its latent
/// part the value. Every head of every block row shares them, so the kernels see only `query_rows()` queries.
/// Nothing past a request's length is used, and a padding request's output is zero.
struct Attention {
  const Bf16* queries = nullptr;  // [requests, block_rows, heads, latent + rope]
  int block_rows = 0;
  int heads = 0;
  Cache cache;  // one layer
  Sequences sequences;
  float scale = 1;
  /// Whether a block row is kept from seeing those after it.
  bool causal = false;
  Bf16* out = nullptr;  // [requests, block_rows, heads, latent]

  constexpr int query_rows() const { return block_rows * heads; }
  /// How many of a request's `length` keys one of its queries sees.
  constexpr int visible_keys(int length, int query) const {
    return causal && query < query_rows() ? length - (block_rows - 1 - query / heads) : length;
  }
};

}  // namespace dspark
