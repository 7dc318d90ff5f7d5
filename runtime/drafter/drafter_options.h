#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>

#include "dspark/load.h"
#include "kernels/verify_result.h"
#include "kernels/weight.h"
#include "model/drafter/drafter_config.h"
#include "runtime/engine/runtime_options.h"

namespace dspark {

/// How drafts are picked for a request with a temperature. Verification is exact either way.
enum class DraftSampling : uint8_t { kSampled, kGreedy };
template <>
inline constexpr std::array kNames<DraftSampling>{"sampled", "greedy"};

/// An experiment's `drafter` keys, the two `target` keys that a drafter reads, and what a driver adds to them.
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
  DraftSampling sampling = DraftSampling::kSampled;
  /// Whether small greedy batches find their drafts from int8 estimates, and read only a few rows of the bf16 LM head.
  bool certified_argmax = false;
  /// Seeded noise in place of every tensor, so that only config.json is read.
  bool random_weights = false;
  /// The caller's, if they have data.
  BorrowedRows embedding;
  BorrowedRows lm_head;
  /// Whether drafts carry their logits and hidden states, which costs a copy to the host.
  bool inspect = false;
  /// A server's `serve.client_cache_share`.
  float client_share = 1;

  bool samples() const { return sampling == DraftSampling::kSampled; }
  int draft_tokens(const DrafterConfig& config) const { return tokens.value_or(config.trained_drafts().value_or(7)); }
  int block_rows(const DrafterConfig& config) const {
    return draft_tokens(config) + (config.sample_from_anchor ? 0 : 1);
  }
  /// Refuses to guess for a GQA drafter of Kimi K3, whose publishers use both kinds and say so in no key.
  TapKind tap_kind(const DrafterConfig& config) const;
};

/// All that a drafter is started with.
struct DrafterSetup {
  const std::filesystem::path& folder() const { return drafter.path; }
  bool has_random_weights() const { return drafter.random_weights; }

  DrafterOptions drafter;
  RuntimeOptions runtime;
};

/// The cache tokens that a request with a context of up to `context` occupies: with its block, in whole pages,
/// and without what lies behind a window.
int64_t cache_footprint(int context, const DrafterOptions& options, const DrafterConfig& config);

}  // namespace dspark
