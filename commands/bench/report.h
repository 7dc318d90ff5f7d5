#pragma once

#include <optional>
#include <string>
#include <vector>

#include "commands/bench/collective_sweep.h"
#include "commands/bench/fusions.h"
#include "commands/bench/kda_layer.h"
#include "commands/bench/rounds.h"
#include "commands/experiment/result_json.h"

namespace dspark {

/// All that one bench measured.
struct BenchReport {
  struct Round {
    RoundLoad load;
    RoundTimes times;
    double floor_ms = 0;
    /// If the experiment has batch invariance or the certified argmax: the round without it.
    std::optional<double> plain_step_ms;
  };

  struct Prefill {
    int tokens = 0;
    double ms = 0;
    double floor_ms = 0;
  };

  Platform platform;
  int one_rank_of = 1;
  Ceilings ceilings;
  std::vector<Round> rounds;
  std::optional<Prefill> prefill;
  std::vector<CollectiveTimes> collectives;
  std::vector<FusionTimes> fusions;
  std::vector<KdaTime> kda_layer;
  MemoryUse memory;
};

ResultJson to_json(const BenchReport& report, const Experiment& experiment);
std::string to_text(const BenchReport& report, const DrafterOptions& options);

}  // namespace dspark
