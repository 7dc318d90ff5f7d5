#pragma once

#include "collectives/communicator.h"
#include "commands/experiment/experiment.h"
#include "launch/command_line.h"

namespace dspark {

/// Called by every rank. Unless all hold the same version of dspark, command and experiment, all throw an
/// AgreedInputError that names the first rank and key to differ from rank 0's.
void check_same_job(const CommandLine& line, const Experiment& experiment, Communicator& world);

}  // namespace dspark
