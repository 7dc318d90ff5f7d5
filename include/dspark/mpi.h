#pragma once

#include <mpi.h>

#include "dspark/load.h"

namespace dspark {

/// Loads this rank's shard. Every rank of `ranks` makes this call and all later ones with the same values, and gets
/// the same drafts. Where their calls differ, all throw a RunError before the next pass. The drafter talks on a
/// duplicate of `ranks`, and must be destroyed before MPI_Finalize.
std::unique_ptr<Drafter> load(const std::filesystem::path& folder, const LoadOptions& options, MPI_Comm ranks);

}  // namespace dspark
