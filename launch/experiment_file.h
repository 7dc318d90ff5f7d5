#pragma once

#include "commands/experiment/experiment.h"
#include "launch/command_line.h"

namespace dspark {

/// Reads the experiment file, if there is one, and then each `--set`. Refuses unknown keys, values outside their
/// limits, and the lack of a path that the command needs. It opens none of those paths.
Experiment load_experiment(const CommandLine& line);

}  // namespace dspark
