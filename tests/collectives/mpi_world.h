#pragma once

#include "collectives/communicator.h"

namespace dspark::test {

/// For the tests of dspark_mpi_tests, each of which runs on every rank. Every test gets a fresh communicator, so one
/// that fails on a single rank does not put the next out of step.
Communicator& world();

}  // namespace dspark::test
