#pragma once

#include <vector>

#include "collectives/rank.h"
#include "commands/experiment/experiment.h"

namespace dspark {

struct CollectiveTimes {
  Transport transport = Transport::kNone;
  int ranks = 0;
  /// Whether the ranks were streams of one GPU, with no link between them.
  bool streams = false;
  int rows = 0;
  int width = 0;
  double fused_us = 0;
  double unfused_us = 0;
};

/// Called by every rank. Checks and times reductions of each of `bench.collective_rows`: over the job's transport and,
/// between GPUs, over flat NCCL too; in a job of one rank, over `bench.stream_ranks` streams.
std::vector<CollectiveTimes> sweep_collectives(const Experiment& experiment, Rank& rank, int width);

}  // namespace dspark
