#pragma once

#include <functional>
#include <span>

#include "kernels/ops/linear.h"

namespace dspark {

/// Some GEMMs, in order, and other work that a device may do at the same time. Neither writes what the other reads
/// or writes, so the results have the bits that they would have in turn. Later operations follow both.
struct Overlap {
  /// Their weights are bf16, and none has a routing.
  std::span<const Linear> aside;
  /// Enqueues operations on the same device, but no other Overlap.
  std::function<void()> main;
};

}  // namespace dspark
