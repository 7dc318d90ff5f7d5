#pragma once

#include <algorithm>

#include "collectives/rank.h"
#include "runtime/engine/runtime_options.h"

namespace dspark {

/// What an operation must at least read and compute.
struct Cost {
  double bytes = 0;
  double flops = 0;
};

/// The most that a device does per millisecond.
struct Ceilings {
  double bytes_per_ms = 0;
  double flops_per_ms = 0;

  double floor_ms(Cost cost) const { return std::max(cost.bytes / bytes_per_ms, cost.flops / flops_per_ms); }
};

/// Called by every rank: times one large read and one large square bf16 GEMM.
Ceilings measure_ceilings(Rank& rank, RuntimeOptions options);

}  // namespace dspark
