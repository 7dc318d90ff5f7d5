#pragma once

#include <memory>

#include "collectives/communicator.h"
#include "launch/watchdog/watchdog.h"

namespace dspark {

/// Joins the other ranks that mpirun or srun started, and has `watchdog` watch them. Without a launcher the world is
/// this process alone, and MPI, which would start a daemon, is left alone.
std::unique_ptr<Communicator> join_world(Watchdog& watchdog, Seconds timeout);

/// Waits for every rank to finish its work, then shuts MPI down.
void leave_world(std::unique_ptr<Communicator> world, Watchdog& watchdog, Seconds timeout);

}  // namespace dspark
