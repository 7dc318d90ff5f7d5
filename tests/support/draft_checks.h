#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/bf16.h"
#include "runtime/drafter/local_drafter.h"
#include "tests/reference/drafter.h"
#include "tests/support/tiny_model.h"

namespace dspark::test {

/// Random taps for a model, and the anchor that follows them. The first rows of a longer one are the same.
struct Prompt {
  Prompt(const TinyModel& model, int length, int seed = 0);

  Taps taps() const { return taps(0, rows); }
  Taps taps(int first, int count) const;
  reference::Matrix matrix() const;

  int rows;
  int tap_count;
  int tap_width;
  int32_t anchor;
  std::vector<Bf16> values;
};

/// A new request that holds the prompt's taps.
Request open_with(Drafter& drafter, const Prompt& prompt, const RequestOptions& options = {});
Draft propose_one(Drafter& drafter, const Request& request, int32_t anchor);
/// One round of a request of its own.
Draft draft_alone(Drafter& drafter, const Prompt& prompt, const RequestOptions& options = {});
/// One round of a new request for each prompt. `options` is empty, or has an entry for each.
std::vector<Draft> draft_together(Drafter& drafter, std::span<const Prompt> prompts,
                                  std::span<const RequestOptions> options = {});

/// What `work` returns on each of `ranks` ranks, as threads with a drafter each. All must hold the same bits.
std::vector<Draft> on_ranks(int ranks, const DrafterSetup& setup,
                            const std::function<std::vector<Draft>(LocalDrafter&)>& work);

/// The largest difference, as a multiple of what the conformance cases allow: 0.3 in a logit, 0.03 in a confidence and
/// 0.04 rms in a row of hidden states. Infinite if sizes differ or a value is not finite, unless both rule a token out.
double distance(const reference::Draft& first, const reference::Draft& second);
double hidden_distance(const reference::Matrix& first, const reference::Matrix& second);

/// A fault that moves the reference this far cannot pass for rounding.
inline constexpr double kPlainlyDifferent = 3;

/// The reference for a saved model.
class Judge {
 public:
  explicit Judge(const SavedModel& model, const reference::Precision& precision = {}, std::optional<int> window = {})
      : reference_(model.drafter(), model.target(), precision, window) {}

  const reference::Drafter& reference() const { return reference_; }

  /// Whether `draft` has `count` tokens and lies within distance 1 of the reference, given the same choices of token.
  testing::AssertionResult accepts_logits(const Draft& draft, const Prompt& prompt, int count = 7) const;
  /// That, and whether each token is the first with the highest logit.
  testing::AssertionResult accepts(const Draft& draft, const Prompt& prompt, int count = 7) const;

  /// How far apart the two references are on this prompt, given the same choices of token.
  double distance_to(const Judge& other, const Prompt& prompt) const;

 private:
  reference::Drafter reference_;
};

/// Whether a sampled draft's probabilities are those of its logits at this temperature, renormalised over the tokens
/// that reach 1 / kMaxDistributionSize, or all on the best if none does; and whether it drew its tokens from those.
testing::AssertionResult has_probabilities(const Draft& draft, std::span<const float> logits, double temperature);

/// Whether two drafts have the same bits.
testing::AssertionResult identical(const Draft& first, const Draft& second);

}  // namespace dspark::test
