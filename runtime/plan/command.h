#pragma once

#include "runtime/experiment.h"
#include "runtime/job.h"

namespace dspark {

/// `dspark plan`, on every rank: what each of `ranks` ranks would hold and read. It opens no GPU and no weights.
void run_plan(const Experiment& experiment, int ranks, Job& job);

}  // namespace dspark
