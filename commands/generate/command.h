#pragma once

#include "commands/experiment/experiment.h"
#include "commands/experiment/job.h"

namespace dspark {

/// `dspark generate`. Every rank calls it; rank 0 alone reads the prompts, writes the results and prints.
void run_generate(const Experiment& experiment, Job& job);

}  // namespace dspark
