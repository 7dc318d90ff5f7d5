#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "base/clock.h"
#include "collectives/platform.h"
#include "dspark/load.h"
#include "kernels/cache.h"
#include "kernels/device_kind.h"
#include "kernels/weight.h"
#include "model/drafter/drafter_config.h"
#include "runtime/engine/page_table.h"

namespace dspark {

inline constexpr int kMaxDraftTokens = 64;
inline constexpr int kMaxBatch = 1024;
inline constexpr int kMaxPrefillRows = 1 << 16;
inline constexpr int64_t kMaxCacheTokens = int64_t{1} << 30;

struct SparedMemory {
  int64_t fixed_bytes = 0;
  int64_t bytes_per_token = 0;
};

/// An experiment's `drafter`, `target` and `runtime` keys, and what a driver adds to them.
struct DrafterOptions {
  std::filesystem::path path;
  /// Holds the LM head, and the embedding, where the drafter's checkpoint does not.
  std::filesystem::path target;
  /// Drafts per round. Default: what the checkpoint was trained for, else 7.
  std::optional<int> tokens;
  /// Caps the context rows that each layer sees, beyond any window of the config's.
  std::optional<int> window;
  /// Default: the checkpoint's `aux_hidden_stream`, else prefix.
  std::optional<TapKind> taps;
  WeightFormat weights = WeightFormat::kBf16;
  CacheFormat kv_cache = CacheFormat::kBf16;
  /// Whether small batches find their drafts from int8 estimates, and read only a few rows of the bf16 LM head.
  bool certified_argmax = false;
  /// Seeded noise in place of every tensor, so that only config.json is read.
  bool random_weights = false;
  /// The caller's, if they have data.
  BorrowedRows embedding;
  BorrowedRows lm_head;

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
  /// What a default cache leaves on each rank for a model that starts later.
  SparedMemory spared;
  /// Context rows are projected in chunks of at most this many.
  int prefill_rows = 2048;
  Seconds timeout{30};

  /// Whether sampled drafts carry their probabilities, as a verifier needs. Greedy rounds pay nothing for it.
  bool probabilities = false;
  /// Whether a request with a temperature is refused.
  bool greedy_only = false;
  /// Whether drafts carry their logits and hidden states, which costs a copy to the host.
  bool inspect = false;
  /// Above 1, a lone rank holds the largest share of this many ranks. Its times are real; its drafts mean nothing.
  int one_rank_of = 1;
  /// What to do when memory is short, from a driver that chose the sizes itself. Empty: lower the `runtime` keys.
  std::string memory_advice;

  int draft_tokens(const DrafterConfig& config) const { return tokens.value_or(config.trained_drafts().value_or(7)); }
  int block_rows(const DrafterConfig& config) const {
    return draft_tokens(config) + (config.sample_from_anchor ? 0 : 1);
  }
  /// For callers who are not known yet: none may get a sampled draft that it cannot verify.
  void expect_any_verifier() {
    greedy_only = certified_argmax;
    probabilities = !greedy_only;
  }
  bool needs_logits() const { return inspect || probabilities; }
  /// What is asked for, whether or not memory allows it.
  int cache_pages() const;
  int64_t tokens_in_cache_pages() const;
  /// Refuses to guess for a GQA drafter of Kimi K3, whose publishers use both kinds and say so in no key.
  TapKind tap_kind(const DrafterConfig& config) const;
  PageDemand page_demand(const DrafterConfig& config) const;
};

/// The cache tokens that a request with a context of up to `context` occupies: with its block, in whole pages,
/// and without what lies behind a window.
int64_t cache_footprint(int context, const DrafterOptions& options, const DrafterConfig& config);

}  // namespace dspark
