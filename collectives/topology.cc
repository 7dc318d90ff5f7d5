#include "collectives/topology.h"

#include <fmt/core.h>

#include <algorithm>

namespace dspark {

std::vector<int> Topology::host_mates(int rank) const {
  std::vector<int> mates;
  for (int other = 0; other < size(); ++other) {
    if (ranks_[other].host == ranks_[rank].host) mates.push_back(other);
  }
  return mates;
}

int Topology::local_rank(int rank) const {
  const std::vector<int> mates = host_mates(rank);
  return static_cast<int>(std::ranges::find(mates, rank) - mates.begin());
}

int Topology::memory_sharers(int rank) const {
  const std::string& uuid = ranks_[rank].gpu_uuid;
  return static_cast<int>(uuid.empty() ? std::ssize(host_mates(rank))
                                       : std::ranges::count(ranks_, uuid, &Placement::gpu_uuid));
}

bool Topology::even_hosts() const {
  for (int rank = 1; rank < size(); ++rank) {
    if (host_mates(rank).size() != host_mates(0).size()) return false;
  }
  return true;
}

bool Topology::shares_gpus() const {
  for (int rank = 0; rank < size(); ++rank) {
    if (!ranks_[rank].gpu_uuid.empty() && memory_sharers(rank) > 1) return true;
  }
  return false;
}

std::string Topology::describe(int rank) const { return fmt::format("rank {} ({})", rank, ranks_[rank].host); }

}  // namespace dspark
