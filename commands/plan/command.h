#pragma once

#include "commands/experiment/experiment.h"
#include "commands/experiment/job.h"
#include "commands/experiment/result_json.h"

namespace dspark {

/// `dspark plan`, on every rank: what each of `ranks` ranks would hold and read. It opens no GPU and no weights.
void run_plan(const Experiment& experiment, int ranks, Job& job);

/// Prints what `generate` needs on each of so many ranks, and adds it to plan.json's keys.
void plan_generation(const Experiment& experiment, int ranks, ResultJson& json);

}  // namespace dspark
