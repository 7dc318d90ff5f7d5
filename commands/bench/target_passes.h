#pragma once

#include "commands/bench/report.h"
#include "runtime/target/target.h"

namespace dspark {

/// Feeds a target arbitrary tokens, through the calls that `generate` makes, and times it. Used by every rank alike.
class TargetBench {
 public:
  TargetBench(Target& target, const Ceilings& ceilings, int repeats);

  /// What a request must have room for, to be timed at this context.
  static int reservation_of(int context, int block_rows) { return context + (kMostCalls + 2) * block_rows; }

  /// Times the pass that verifies a block for each request.
  BenchReport::Round time_verifying(const RoundLoad& load, bool profile);
  BenchReport::Prefill time_prefill(int tokens);

 private:
  /// Each call leaves the context at least a token longer.
  static constexpr int kMostCalls = 10;

  std::vector<int32_t> next_tokens(int count);
  /// Returns the floor, if it is wanted: finding it runs each pass again.
  double prefill(int request, int tokens, bool find_floor = false);
  Enqueue last_pass() const;

  Target& target_;
  Ceilings ceilings_;
  int repeats_;
  uint64_t draws_ = 0;
};

}  // namespace dspark
