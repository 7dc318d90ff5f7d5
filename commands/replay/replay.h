#pragma once

#include <functional>
#include <optional>
#include <string>

#include "commands/captures/capture_set.h"
#include "commands/experiment/experiment.h"
#include "commands/experiment/job.h"
#include "commands/replay/resume.h"
#include "commands/replay/workload.h"
#include "commands/results/output_folder.h"

namespace dspark {

/// Rank 0's part of the `replay` command, with any drafter.
class Replay {
 public:
  /// Checks all that can be checked without weights: each capture's header and tokens, the index, and the output
  /// folder. Changes no result.
  Replay(const Experiment& experiment, const DrafterConfig& config, std::string drafter_fingerprint,
         const OutputOptions& output);

  /// The summary of a resumed replay that had already ended, and so needs no drafter.
  std::optional<ResultJson> summary_if_complete() const;
  int64_t wanted_cache_tokens() const { return work_.cache_tokens; }

  /// Drafts what is left to draft, saves it, and returns the summary. `describe_drafter` gives the summary's keys about
  /// the drafter: those of its Platform, and any more. Call it once.
  ResultJson run(Drafter& drafter, ShutdownHook& shutdown_hook, const std::function<ResultJson()>& describe_drafter);

 private:
  ResultJson facts(const ResultJson& about_drafter) const;

  Experiment experiment_;
  std::string drafter_fingerprint_;
  CaptureSet captures_;
  OutputFolder folder_;
  EarlierResults earlier_;
  Workload work_;
};

}  // namespace dspark
