#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "base/bf16.h"
#include "base/host_device.h"
#include "base/minifloats.h"
#include "base/names.h"
#include "kernels/matrix.h"
#include "kernels/weight.h"

namespace dspark {

/// Slots per page. Slot s lies in page s / kPageSize.
inline constexpr int kPageSize = 64;
/// The slot of a padding row, for which nothing is written.
inline constexpr int32_t kNoSlot = -1;

/// For MLA, kFp8 is vLLM's fp8_ds_mla: a row holds the latent's quantised values, a scale for each run of them, and the
/// key in bf16.
enum class CacheFormat : uint8_t { kBf16, kFp8 };
template <>
inline constexpr std::array kNames<CacheFormat>{"bf16", "fp8"};

/// The scale of cached values with this largest magnitude. A code stands for its product with it, rounded to bf16.
constexpr float cache_scale(float largest) { return std::max(largest / E4m3::kMax, std::numeric_limits<float>::min()); }

/// The memory of a pool of pages, which each kind of attention lays out in its own way. A page has rows for `layers`.
struct CacheMemory {
  void* data = nullptr;
  int layers = 0;
  int slots = 0;
  CacheFormat format = CacheFormat::kBf16;
};

struct LatentRow {
  void* start = nullptr;
  /// Only for FP8.
  float* scales = nullptr;
  Bf16* key = nullptr;

  DSPARK_HOST_DEVICE Bf16* latent() const { return static_cast<Bf16*>(start); }
  DSPARK_HOST_DEVICE E4m3* quants() const { return static_cast<E4m3*>(start); }
};

/// MLA's paged cache, [layers, slots, latent + rope]. All heads share a row.
struct LatentCache {
  void* data = nullptr;
  int layers = 0;
  int slots = 0;
  int latent_width = 0;
  int rope_width = 0;
  CacheFormat format = CacheFormat::kBf16;

  constexpr int row_width() const { return latent_width + rope_width; }

  // Each part of a row starts on a multiple of 16 bytes.
  constexpr int scales_offset() const { return round_up(latent_width, 16); }
  constexpr int key_offset() const {
    if (format == CacheFormat::kBf16) return latent_width * int{sizeof(Bf16)};
    return scales_offset() + round_up(ceil_div(latent_width, kScaleRun) * int{sizeof(float)}, 16);
  }
  constexpr int row_bytes() const { return key_offset() + rope_width * int{sizeof(Bf16)}; }
  constexpr int64_t bytes() const { return int64_t{layers} * slots * row_bytes(); }

  DSPARK_HOST_DEVICE LatentRow row(int layer, int slot) const {
    std::byte* start = static_cast<std::byte*>(data) + (int64_t{layer} * slots + slot) * row_bytes();
    return {start, reinterpret_cast<float*>(start + scales_offset()), reinterpret_cast<Bf16*>(start + key_offset())};
  }
  LatentCache layer(int index) const { return {row(index, 0).start, 1, slots, latent_width, rope_width, format}; }
};

/// One KV head's key and value at one slot, in that order. FP8 ones are followed by their two scales.
struct KvRow {
  static constexpr int kKey = 0;
  static constexpr int kValue = 1;

  std::byte* start = nullptr;
  int head_dim = 0;

  DSPARK_HOST_DEVICE Bf16* values(int part) const { return reinterpret_cast<Bf16*>(start) + part * head_dim; }
  DSPARK_HOST_DEVICE E4m3* quants(int part) const { return reinterpret_cast<E4m3*>(start) + part * head_dim; }
  DSPARK_HOST_DEVICE float& scale(int part) const { return reinterpret_cast<float*>(start + 2 * head_dim)[part]; }
};

/// GQA's paged cache, [layers, KV heads, slots, key + value]. A head's page is contiguous.
struct KvCache {
  void* data = nullptr;
  int layers = 0;
  int heads = 0;
  int slots = 0;
  int head_dim = 0;
  CacheFormat format = CacheFormat::kBf16;

  /// A multiple of 16.
  constexpr int row_bytes() const {
    return format == CacheFormat::kBf16 ? 2 * head_dim * int{sizeof(Bf16)} : 2 * head_dim + 16;
  }
  constexpr int64_t bytes() const { return int64_t{layers} * heads * slots * row_bytes(); }

  DSPARK_HOST_DEVICE KvRow row(int layer, int head, int slot) const {
    return {static_cast<std::byte*>(data) + ((int64_t{layer} * heads + head) * slots + slot) * row_bytes(), head_dim};
  }
  KvCache layer(int index) const { return {row(index, 0, 0).start, 1, heads, slots, head_dim, format}; }
};

/// Where each row of a batch belongs. Layers with different windows have page tables of their own in the same pool:
/// with n layers in a page, layer l is the page's layer l % n, under table l / n.
struct Rows {
  int count = 0;
  const int32_t* positions = nullptr;
  const int32_t* slots = nullptr;  // [tables, count]
  int tables = 1;

  constexpr int32_t slot(int table, int row) const { return slots[table * count + row]; }
};

/// The cache rows that each request of a batch attends to: under a window, from the window's first page on. A padding
/// request has no length and no pages.
struct Sequences {
  int count = 0;
  /// [count], with the rows of the current block.
  const int32_t* lengths = nullptr;
  /// [count + 1]: request r has exactly the pages that its length needs, from pages[page_starts[r]] on.
  const int32_t* page_starts = nullptr;
  const int32_t* pages = nullptr;
};

}  // namespace dspark
