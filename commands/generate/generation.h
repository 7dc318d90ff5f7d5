#pragma once

#include <functional>
#include <span>
#include <vector>

#include "commands/generate/prompts.h"
#include "commands/results/finished_request.h"
#include "commands/results/top_logits.h"
#include "commands/schedule/cost_table.h"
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
    int verified = 0;
    int accepted = 0;
  };

  /// Among the prompts.
  size_t index = 0;
  /// The new ones. A stop token is the last.
  std::vector<int32_t> tokens;
  /// Whether it met a stop token or a stop string, and not just its limit.
  bool is_stopped = false;
  std::vector<Round> rounds;
  /// With `generate.top_logits`, for each new token.
  std::vector<TopLogits> top_logits;
  /// With `generate.captures`, on rank 0: those of each token that the target has processed, the prompt's included.
  std::vector<Bf16> taps;
  /// Between them, the requests' costs hold all the time that generating took.
  RequestCost cost;
  /// Why drafting had ended by then, if it had.
  std::string drafter_failure;
};

/// Sees a request's tokens whenever it has a new one, and returns whether it must stop there, alike on every rank.
using AfterToken = std::function<bool(const Completion& so_far)>;

/// The target's tokens that a prompt needs room for.
int reservation_of(const Prompt& prompt, const GenerateOptions& options, int drafts);

/// Completes the prompts, in batches that requests join and leave between passes. Without a drafter it decodes plainly.
/// With `costs`, it verifies only the drafts that pay. `options.stop_tokens` must be set.
/// Every rank calls it with the same values: nothing that it decides depends on a clock, so all make the same calls.
void generate(Target& target, Drafter* drafter, std::span<const Prompt> prompts, const GenerateOptions& options,
              uint64_t seed, const std::function<void(Completion)>& on_finish, const CostTable& costs = {},
              const AfterToken& after_token = {});

}  // namespace dspark
