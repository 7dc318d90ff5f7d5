#pragma once

#include <functional>
#include <span>
#include <vector>

#include "commands/generate/prompts.h"
#include "commands/results/latency_histogram.h"
#include "commands/results/top_logits.h"
#include "dspark/drafter.h"
#include "runtime/target/target.h"

namespace dspark {

/// All that came of one prompt.
struct Completion {
  struct Round {
    /// The anchor's.
    int position = 0;
    /// With its tokens and their confidence only.
    Draft draft;
    int accepted = 0;
  };

  /// Among the prompts.
  size_t index = 0;
  /// The new ones. A stop token is the last.
  std::vector<int32_t> tokens;
  std::vector<Round> rounds;
  /// With `generate.top_logits`, for each new token.
  std::vector<TopLogits> top_logits;
  /// With `generate.captures`, on rank 0: those of each token that the target has processed, the prompt's included.
  std::vector<Bf16> taps;
};

struct GenerationReport {
  int64_t new_tokens = 0;
  /// Between them, all the time that the models took.
  Seconds prefill{};
  Seconds draft{};
  Seconds verify{};
  LatencyHistogram draft_times;
  LatencyHistogram verify_times;
  /// Why drafting ended early, if it did.
  std::string drafter_failure;

  double tokens_per_second() const { return static_cast<double>(new_tokens) / (prefill + draft + verify).count(); }
};

/// The target's tokens that a prompt needs room for.
int reservation_of(const Prompt& prompt, const GenerateOptions& options, int drafts);

/// Completes the prompts, in batches that requests join and leave between passes. Without a drafter it decodes plainly.
/// `options.stop_tokens` must be set.
/// Every rank calls it with the same values: nothing that it decides depends on a clock, so all make the same calls.
GenerationReport generate(Target& target, Drafter* drafter, std::span<const Prompt> prompts,
                          const GenerateOptions& options, uint64_t seed,
                          const std::function<void(Completion)>& on_finish);

}  // namespace dspark
