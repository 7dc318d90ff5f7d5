#pragma once

#include <string>
#include <vector>

#include "commands/captures/capture_set.h"
#include "commands/experiment/experiment.h"
#include "commands/replay/tally.h"
#include "commands/results/output_folder.h"

namespace dspark {

/// What earlier runs of a replay have done.
struct EarlierResults {
  /// For each capture, whether rounds.jsonl holds its rounds.
  std::vector<bool> finished;
  Tally tally;
  bool complete = false;
};

/// Reads the results in `folder`, if there are any, and changes nothing. Refuses those of other settings, another
/// drafter or other captures. The `runtime` keys and `replay.skip_bad` may differ, and so may captures without rounds.
EarlierResults read_earlier_results(const OutputFolder& folder, const Experiment& experiment,
                                    const std::string& drafter_fingerprint, CaptureSet& captures);

}  // namespace dspark
