#pragma once

#include <functional>
#include <memory>
#include <string>

#include "commands/captures/capture_set.h"
#include "commands/experiment/experiment.h"
#include "commands/experiment/job.h"
#include "commands/replay/workload.h"
#include "commands/results/journal.h"

namespace dspark {

/// Rank 0's part of the `replay` command, with any drafter.
class Replay {
 public:
  /// Checks all that can be checked without weights: each capture's header and tokens, the index, and the output
  /// folder. Changes no result.
  Replay(const Experiment& experiment, const DrafterConfig& config, const std::string& drafter_fingerprint,
         const OutputOptions& output, std::shared_ptr<InputWatch> watch = std::make_shared<InputWatch>());

  /// False for a resumed replay that had already ended, which only needs `finish`.
  bool needs_drafter() const;
  int64_t wanted_cache_tokens() const { return work_.cache_tokens; }
  ResultJson summary() const { return journal_.summary(); }

  /// Drafts what is left to draft, and saves it. `describe_drafter` gives the summary's keys about the drafter: those
  /// of its Platform, and any more. Call it once.
  void run(Drafter& drafter, ShutdownHook& shutdown_hook, const std::function<ResultJson()>& describe_drafter);
  /// Returns the summary.
  ResultJson finish();

 private:
  ResultJson facts() const;

  Experiment experiment_;
  bool has_confidence_;
  /// Only for simulating the schedule.
  CostTable costs_;
  Traces traces_;
  CaptureSet captures_;
  Journal journal_;
  Workload work_;
};

}  // namespace dspark
