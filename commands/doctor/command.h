#pragma once

#include "commands/experiment/experiment.h"
#include "commands/experiment/job.h"

namespace dspark {

/// `dspark doctor`, on every rank: starts as a run would, with no model, and checks the reductions.
void run_doctor(const Experiment& experiment, Job& job);

}  // namespace dspark
