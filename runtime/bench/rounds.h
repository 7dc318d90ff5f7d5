#pragma once

#include <vector>

#include "runtime/bench/floor.h"
#include "runtime/bench/profile.h"
#include "runtime/local_drafter.h"

namespace dspark {

struct RoundTimes {
  /// The graph, by the device's clock.
  double step_ms = 0;
  double p99_ms = 0;
  /// The rounds that these two come from.
  int repeats = 0;
  /// The public calls, by the host's: `extend` for each request, then `propose`.
  double call_ms = 0;
  std::vector<OperationTime> profile;
};

/// Feeds a drafter noise from its own device, through its public calls, and times it. Used by every rank alike.
class DrafterBench {
 public:
  DrafterBench(LocalDrafter& drafter, int repeats);

  RoundTimes time_rounds(const RoundLoad& load, bool profile);
  /// The milliseconds to take in a prompt.
  double time_prefill(int tokens);

 private:
  void extend(RequestId request, int rows);

  LocalDrafter& drafter_;
  const StartedRank& started_;
  int repeats_;
  Arena arena_;
  Matrix<Bf16> taps_;
};

}  // namespace dspark
