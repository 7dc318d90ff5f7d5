#pragma once

#include <functional>
#include <memory>
#include <string>

#include "commands/experiment/experiment.h"
#include "commands/experiment/job.h"
#include "commands/experiment/result_json.h"

namespace dspark {

/// One run of a command, which has checked its files but loaded no weight and changed no result. Every rank makes each
/// call, and rank 0 alone gets a summary.
class PreparedRun {
 public:
  virtual ~PreparedRun() = default;

  /// Refuses what else can be refused without loading a weight. Returns the summary if nothing is left to run.
  virtual ResultJson check() = 0;
  /// Writes the result files.
  virtual ResultJson run() = 0;
};

/// A command that measures acceptance.
struct SweptCommand {
  const char* name;
  std::function<std::unique_ptr<PreparedRun>(const Experiment&, Job&)> prepare;
  std::function<std::string(const ResultJson& summary)> summary_text;
};

/// Called by every rank. Runs the command, prints its summary and writes its report. With `sweep` keys it checks every
/// point, then runs each into a folder of its own, and prints and reports their comparison, which is sweep.json.
void run_once_or_sweep(const SweptCommand& command, const Experiment& experiment, Job& job);

}  // namespace dspark
