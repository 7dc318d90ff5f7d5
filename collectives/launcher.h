#pragma once

namespace dspark {

/// Whether mpirun or srun started this process as a rank. Anywhere else, starting MPI would start a daemon.
bool under_mpi_launcher();

/// Refuses a world of fewer ranks than the launcher started. Processes that cannot find each other would
/// each run the whole job, on one GPU, and write over each other's results.
void check_world_size(int ranks);

}  // namespace dspark
