#pragma once

#include <functional>

#include "collectives/communicator.h"

namespace dspark::test {

/// Runs `body` as each of `ranks` threads of this process, and rethrows the first exception that any of them threw.
void run_as_ranks(int ranks, const std::function<void(Communicator&)>& body);

}  // namespace dspark::test
