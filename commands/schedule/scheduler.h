#pragma once

#include <span>
#include <vector>

#include "commands/schedule/cost_table.h"
#include "kernels/ops/admit_drafts.h"

namespace dspark {

/// Whether so many of a batch's requests may end in a pass that the host should read it before it queues the next.
constexpr bool is_worth_waiting_for(int64_t ending, int64_t requests) { return 8 * ending >= requests; }

/// The host's half of the confidence schedule: how many drafts a pass verifies, and whether the drafter runs at all.
/// AdmitDrafts then chooses which. It learns only from rounds that have been verified, which keeps sampling exact, and
/// reads no clock, so all ranks decide alike.
class Scheduler {
 public:
  struct Plan {
    Admission admission;
    /// Whether the drafter's round pays, or is due as a probe.
    bool drafts = true;
  };

  /// One request's part of a pass.
  struct Round {
    /// Each draft's confidence, or empty without a confidence head.
    std::span<const float> confidence;
    int verified = 0;
    int accepted = 0;
    /// Of its limit. The request with the most is the batch's *straggler*.
    int tokens_left = 0;
  };

  Scheduler(const CostTable& costs, int drafts, bool has_confidence);

  /// For the next pass, which has so many requests. The batch `drains` once no request waits for a place in it.
  Plan plan(int requests, bool drains);
  void observe(std::span<const Round> rounds);

 private:
  /// One draft position's sums, whose ratio is the factor between the odds of acceptance and those of the confidence,
  /// whichever drafts were chosen to be verified (the Mantel-Haenszel estimate).
  struct Evidence {
    double pro = 0.5;
    double contra = 0.5;
  };

  /// Adds a batch's worths, request by request, to the gains, with this share of the weight.
  void blend(std::span<const float> worths, int straggler, double share);

  const CostTable& costs_;
  int drafts_;
  Calibration calibration_;
  std::vector<Evidence> evidence_;
  /// The accepted drafts that a request can expect if its batch verifies the best 0, 1/8, 2/8 ... drafts a request.
  std::vector<double> gains_;
  /// Those that the straggler can expect then.
  std::vector<double> straggler_gains_;
  /// The weight of the rounds in the gains, which fades as others come.
  double weight_ = 0;
  /// What a probe may lose.
  double allowance_ms_ = 0;
};

}  // namespace dspark
