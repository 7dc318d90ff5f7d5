#include "collectives/gather_communicator.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace dspark {

GatherCommunicator::GatherCommunicator(int rank, int size, AllGather all_gather)
    : Communicator(rank, size), all_gather_(std::move(all_gather)) {
  if (rank < 0 || rank >= size || !all_gather_) refuse("rank {} of {} is no rank, or has no all-gather", rank, size);
  const std::vector<int> ranks = gather_value(rank);
  for (int place = 0; place < size; ++place) {
    if (ranks[place] != place) refuse("the all-gather has rank {} in the place of rank {}", ranks[place], place);
  }
}

void GatherCommunicator::gather_bytes(std::span<const std::byte> mine, std::span<std::byte> all,
                                      Patience /*patience*/) {
  try {
    if (!mine.empty()) all_gather_(mine, all);
  } catch (const std::exception& error) {
    fail("the ranks' all-gather failed: {}", error.what());
  }
}

void GatherCommunicator::broadcast(std::span<std::byte> bytes, Patience patience) {
  std::copy_n(gather_all<std::byte>(bytes, patience).begin(), bytes.size(), bytes.begin());
}

// Each rank's messages travel end to end, padded to the longest such row.
void GatherCommunicator::exchange(std::span<const std::span<const std::byte>> to,
                                  std::span<const std::span<std::byte>> from, Patience patience) {
  std::vector<std::byte> mine;
  std::vector<size_t> starts{0};
  for (const std::span<const std::byte> message : to) {
    mine.insert(mine.end(), message.begin(), message.end());
    starts.push_back(mine.size());
  }
  const std::vector<size_t> all_starts = gather_all<size_t>(starts, patience);
  mine.resize(std::ranges::max(all_starts));
  const std::vector<std::byte> all = gather_all<std::byte>(mine, patience);
  for (int sender = 0; sender < size(); ++sender) {
    const size_t* start = &all_starts[sender * starts.size() + rank()];
    if (start[1] - start[0] != from[sender].size()) fail("ranks {} and {} are out of step", rank(), sender);
    std::copy_n(all.data() + sender * mine.size() + *start, from[sender].size(), from[sender].begin());
  }
}

}  // namespace dspark
