#pragma once

#include "commands/experiment/experiment.h"
#include "commands/experiment/job.h"

namespace dspark {

/// `dspark replay`. Every rank calls it; rank 0 alone reads the captures, writes the results and prints.
void run_replay(const Experiment& experiment, Job& job);

}  // namespace dspark
