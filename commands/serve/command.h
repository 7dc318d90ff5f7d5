#pragma once

#include "commands/experiment/experiment.h"
#include "commands/experiment/job.h"

namespace dspark {

/// `dspark serve`: drafts for remote targets until the job is asked to stop.
void run_serve(const Experiment& experiment, Job& job);

}  // namespace dspark
