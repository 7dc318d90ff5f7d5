#include "commands/sweep/projection.h"

namespace dspark {

Projection project(const DraftingPace& pace, const SweepOptions& target) {
  const auto step_ms = [&](double rows) { return target.target_step_ms.value() + target.target_row_ms * (rows - 1); };
  const double token_ms = (pace.round_ms + step_ms(pace.batch * (1 + pace.tokens))) / pace.acceptance_length;
  return {.tokens_per_second = 1e3 * pace.batch / token_ms, .speedup = step_ms(pace.batch) / token_ms};
}

}  // namespace dspark
