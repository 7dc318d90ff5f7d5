#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "commands/experiment/result_json.h"

// These tallies hold whole numbers, so no figure depends on the order in which requests finish, and their size does not
// depend on how many there are.

namespace dspark {

struct Interval {
  double low = 0;
  double high = 0;
};

/// Half the width of a 95% interval, from the squared residuals of a mean, and Kish's effective number of samples,
/// which sets the bias correction and Student's t.
double margin_of_error(double squared_residuals, double samples);

/// Counts of rounds: one request's, by `add_round`, or those of many, by `add_request`.
struct Acceptance {
  int64_t requests = 0;
  int64_t rounds = 0;
  /// For each draft position, the rounds that accepted it. Positions that none accepted may be missing.
  std::vector<int64_t> accepted_at;
  /// Sums over the requests, of products of each one's rounds and accepted drafts.
  int64_t rounds_squared = 0;
  int64_t drafts_squared = 0;
  int64_t rounds_by_drafts = 0;

  void add_round(int accepted);
  void add_request(const Acceptance& request);

  int64_t accepted_drafts() const;
  /// 1 + the mean of accepted drafts. There must be a round.
  double length() const;
  /// The 95% confidence interval of `length` over further requests like these. It takes two requests.
  std::optional<Interval> interval(int draft_tokens) const;
};

/// `requests`, `rounds`, `acceptance_length`, `acceptance_interval` and `acceptance_by_position`. What too few rounds
/// leave unknown is null.
ResultJson to_json(const Acceptance& acceptance, int draft_tokens);

/// Acceptance in all, by the context's length, and by the drafter's confidence.
struct RoundTally {
  struct ConfidenceBin {
    int64_t drafts = 0;
    int64_t accepted = 0;
    int64_t confidence_millionths = 0;
  };

  Acceptance total;
  /// For contexts below each power of two, and not below the one before.
  std::map<int, Acceptance> by_context;
  /// In equal steps from 0 to 1.
  std::array<ConfidenceBin, 10> by_confidence{};

  /// `confidence` is that of the drafts that were verified, or empty without a confidence head.
  void add_round(int context, std::span<const float> confidence, int accepted);
  void add_request(const RoundTally& request);
};

/// The keys of `total`, `acceptance_by_context` and `acceptance_by_confidence`.
ResultJson to_json(const RoundTally& tally, int draft_tokens);

}  // namespace dspark
