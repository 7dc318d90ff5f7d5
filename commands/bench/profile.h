#pragma once

#include <functional>
#include <string>
#include <vector>

#include "commands/bench/ceilings.h"

namespace dspark {

/// All calls of one operation in a round.
struct OperationTime {
  std::string name;
  int calls = 0;
  double ms = 0;
  Cost cost;
};

/// Enqueues a round, or a target's pass, through these hands.
using Enqueue = std::function<void(Operations&, Group&)>;

/// Called by every rank: times each operation of a round whose requests have `keys` keys each. `replay` is the same
/// round as captured.
///
/// Kernels overlap, and events between them would stop that. So an operation's time is how much longer the round takes
/// up to its end than up to the end of the one before. These times add up to the whole round.
std::vector<OperationTime> profile_of(Rank& rank, const Enqueue& enqueue, const Work& replay, int keys);

/// The floor of a round's GEMMs and attention alone. Of the routed experts it counts those that a row chose, once each.
struct Floor {
  double bytes = 0;
  double ms = 0;
};

/// Called by every rank. It runs the round, to see the routing.
Floor floor_of(Rank& rank, const Enqueue& enqueue, int keys, const Ceilings& ceilings);

}  // namespace dspark
