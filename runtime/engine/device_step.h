#pragma once

#include <span>

#include "kernels/ops/emit_drafts.h"
#include "kernels/ops/plan_round.h"

namespace dspark {

/// A Step as a drafter's engine takes it, from a caller, from our own target, or from `extend` and `propose`.
struct DeviceStep {
  /// Empty if the rows are staged already.
  std::span<const Taps> taps;
  /// Drafts are sampled only if they have temperatures.
  StepRequests requests;
  /// The first so many have anchors and outputs. The others only store context.
  int batch = 0;
  DraftOutputs out;
  PageTables tables;
};

}  // namespace dspark
