#pragma once

#include <functional>
#include <string>

#include "commands/experiment/experiment.h"
#include "commands/experiment/job.h"
#include "commands/experiment/result_json.h"

namespace dspark {

/// A command that measures acceptance. Every rank makes each call.
struct SweptCommand {
  const char* name;
  /// Refuses what can be refused without loading a weight. Changes no result.
  std::function<void(const Experiment&, Job&)> check;
  /// Writes the result files. Returns the summary on rank 0, and null elsewhere.
  std::function<ResultJson(const Experiment&, Job&)> run;
  std::function<std::string(const ResultJson& summary)> summary_text;
};

/// Called by every rank. Runs the command, prints its summary and writes its report. With `sweep` keys it checks every
/// point, then runs each into a folder of its own, and prints and reports their comparison, which is sweep.json.
void run_once_or_sweep(const SweptCommand& command, const Experiment& experiment, Job& job);

}  // namespace dspark
