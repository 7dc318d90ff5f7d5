#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "dspark/load.h"

namespace dspark {

/// The processes that share a drafter, as the caller's own collective library joins them.
struct Ranks {
  int rank = 0;
  int size = 1;
  /// Fills `all` with every rank's bytes, which are equally many, in rank order. The drafter calls it while it loads,
  /// reloads, binds a cache, extends, proposes and is destroyed; on the CPU, for every reduction too.
  std::function<void(std::span<const std::byte> mine, std::span<std::byte> all)> all_gather;
};

/// Loads this rank's shard, without MPI. The rules of dspark/mpi.h hold.
std::unique_ptr<Drafter> load(const std::filesystem::path& folder, const LoadOptions& options, Ranks ranks);

}  // namespace dspark
