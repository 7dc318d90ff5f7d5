#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "base/clock.h"
#include "collectives/platform.h"
#include "kernels/cache.h"
#include "kernels/device_kind.h"

namespace dspark {

inline constexpr int kMaxBatch = 1024;
inline constexpr int kMaxPrefillRows = 1 << 16;
inline constexpr int64_t kMaxCacheTokens = int64_t{1} << 30;

/// An experiment's `runtime` keys, and what a driver adds to them. They mean the same for any model.
struct RuntimeOptions {
  DeviceKind device = DeviceKind::kAuto;
  /// A CUDA device index. Default: the rank's own, and in the library the caller's current one.
  std::optional<int> gpu;
  Transport collectives = Transport::kAuto;
  KernelSet kernels = KernelSet::kAuto;
  /// Whether a request's logits have the same bits in any batch, however its context arrived.
  bool batch_invariant = false;
  int max_batch = 16;
  /// The cache's size. Default: `wanted_cache_tokens`, or as much of it as free memory holds.
  std::optional<int64_t> cache_tokens;
  int64_t wanted_cache_tokens = 65536;
  /// A start with less than this is refused.
  int64_t least_cache_tokens = 1;
  /// Prompts run in chunks of at most this many rows.
  int prefill_rows = 2048;
  Seconds timeout{30};
  /// Above 1, a lone rank holds the largest share of this many ranks. Its times are real; its tokens mean nothing.
  int one_rank_of = 1;
  /// What to do when memory is short, from a driver that chose the sizes itself. Empty: lower the `runtime` keys.
  std::string memory_advice;

  /// What is asked for, whether or not memory allows it.
  int cache_pages() const {
    return static_cast<int>(
        ceil_div(std::clamp<int64_t>(cache_tokens.value_or(wanted_cache_tokens), 1, kMaxCacheTokens), kPageSize));
  }
  int64_t tokens_in_cache_pages() const { return int64_t{cache_pages()} * kPageSize; }
};

}  // namespace dspark
