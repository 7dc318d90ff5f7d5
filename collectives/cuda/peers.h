#pragma once

#include <vector_types.h>

#include <array>
#include <cstdint>

#include "collectives/topology.h"

namespace dspark::cuda {

inline constexpr int32_t kNobody = -1;

/// One rank's view of its host's mailboxes: all that a kernel needs, lent by a Mailbox.
struct Peers {
  int rank = 0;
  int ranks = 0;
  /// The most rows that one kernel can take, and the 16-byte cells of each.
  int rows = 0;
  int cells = 0;
  /// Each is [2, rows, ranks, cells]: by the parity of the row's epoch, the row, and the sender.
  std::array<uint4*, kMaxPeers> mailboxes{};
  /// [rows]: how many collectives each row has been through. On the device, so that a graph does not freeze it.
  uint32_t* epochs = nullptr;
  /// In host memory: the first rank that a kernel gave up waiting for.
  int32_t* late_rank = nullptr;
  /// In host memory: how long this process has run. The GPU's own clock goes on while a job is suspended.
  const volatile uint64_t* running_ns = nullptr;
  uint64_t timeout_ns = 0;
  /// Blocks wait for other ranks' blocks, so no more may be launched than are sure to run at once.
  int max_blocks = 0;
};

/// Whether a reduction is small enough for every rank to send all of it to every other. That takes one trip, where
/// two-shot takes two but sends 2 / ranks as much.
constexpr bool is_one_shot(int ranks, int64_t bytes) { return ranks == 2 || bytes * (ranks - 1) <= 2'500'000; }

/// In two-shot, runs of one warp's cells are dealt to the ranks in turn. This many of a row's cells fall to one rank.
constexpr int owned_cells(int cells, int ranks) { return (cells + 32 * ranks - 1) / (32 * ranks) * 32; }

}  // namespace dspark::cuda
