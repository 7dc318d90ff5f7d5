#pragma once

#include <string>
#include <vector>

#include "runtime/bench/ceilings.h"
#include "runtime/startup.h"

namespace dspark {

/// All calls of one operation in a round.
struct OperationTime {
  std::string name;
  int calls = 0;
  double ms = 0;
  Cost cost;
};

/// Called by every rank: times each operation of the round that ran last, whose requests have `keys` keys each.
///
/// Kernels overlap, and events between them would stop that. So an operation's time is how much longer the round takes
/// up to its end than up to the end of the one before. These times add up to the whole round.
std::vector<OperationTime> profile_last_round(const StartedRank& started, int keys);

}  // namespace dspark
