#pragma once

namespace dspark {

/// Ends the `mpirun`, or its daemon, that started this rank, if Open MPI 4 did. Once a host is cut off, both would
/// otherwise wait for each other until TCP gives up, a quarter of an hour later. mpirun then exits with status 1.
void release_mpirun();

}  // namespace dspark
