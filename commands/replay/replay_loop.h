#pragma once

#include <functional>
#include <string>

#include "base/clock.h"
#include "commands/captures/capture_set.h"
#include "commands/experiment/experiment.h"
#include "commands/replay/tally.h"
#include "commands/replay/workload.h"
#include "dspark/drafter.h"

namespace dspark {

struct ReplayListener {
  /// After each batch of rounds: the time that the drafter took to extend the contexts and to propose.
  std::function<void(Seconds time, int requests)> on_step;
  /// After a request's last round, with all its lines of rounds.jsonl.
  std::function<void(const Capture& capture, const RoundTally& rounds, std::string lines)> on_finish;
  /// For a capture that turns out to be bad. If this returns, the others go on, and none of its rounds count.
  std::function<void(const std::string& name, const std::string& cause)> on_bad;
};

/// Drafts every round of the pending captures, in batches that requests join and leave between rounds.
/// `experiment.drafter.tokens` must be set.
void replay_captures(Drafter& drafter, CaptureSet& captures, const Workload& work, const Experiment& experiment,
                     const ReplayListener& listener);

}  // namespace dspark
