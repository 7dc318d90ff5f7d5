#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "commands/bench/command.h"
#include "commands/bench/report.h"
#include "commands/bench/subjects.h"
#include "commands/generate/preparation.h"
#include "commands/results/output_folder.h"
#include "runtime/engine/startup.h"

namespace dspark {
namespace {

std::vector<RoundLoad> sweep_of(const Preparation& prepared) {
  const int block_rows = 1 + prepared.drafts();
  std::vector<RoundLoad> loads;
  for (const int batch : prepared.experiment.bench.batch) {
    for (const int context : prepared.experiment.bench.context) {
      if (context < block_rows || context > prepared.target.max_positions) {
        refuse("bench.context has {}, but must be from {}, a pass's own rows, to the target's {} positions", context,
               block_rows, prepared.target.max_positions);
      }
      loads.push_back({batch, context, block_rows});
    }
  }
  return loads;
}

/// The target that `generate` would start, but sized for the sweep.
TargetSetup setup_for(const Preparation& prepared) {
  const BenchOptions& bench = prepared.experiment.bench;
  TargetSetup setup = prepared.target_setup({});
  if (bench.layers && !setup.options.random_weights) refuse("bench.layers is set, which needs target.random_weights");
  if (bench.layers > prepared.target.depth()) {
    refuse("bench.layers is {}, but the target has {}", *bench.layers, prepared.target.depth());
  }
  setup.layers = bench.layers;

  RuntimeOptions& options = setup.runtime;
  options.one_rank_of = bench.one_rank_of;
  options.max_batch = 1;
  options.least_cache_tokens = options.wanted_cache_tokens = std::max(bench.prefill_tokens, 1);
  for (const RoundLoad& load : sweep_of(prepared)) {
    const auto each = round_up<int64_t>(load.context, kPageSize);
    options.max_batch = std::max(options.max_batch, load.batch);
    options.least_cache_tokens = std::max(options.least_cache_tokens, each);
    options.wanted_cache_tokens = std::max(options.wanted_cache_tokens, load.batch * each);
  }
  size_cache_for_sweep(options);
  return setup;
}

/// What needs no whole target runs first, while the memory is free.
BenchReport measure_parts(const TargetSpec& spec, const BenchOptions& bench, bool profile, Communicator& world) {
  const std::unique_ptr<Rank> rank = open_rank(spec.setup.runtime, spec.reduction_limits(), world);
  BenchReport report{.platform = rank->platform(), .one_rank_of = bench.one_rank_of};
  world.agree([&] { spec.fit_to(*rank); });
  report.ceilings = measure_ceilings(*rank, spec.setup.runtime);
  world.agree([&] {
    if (spec.config.kda_layers(spec.config.depth()) == 0) return;
    spdlog::info("timing a KDA layer");
    report.kda_layer = time_kda_layer(spec, *rank, report.ceilings, bench.repeats, bench.prefill_tokens > 0, profile);
  });
  return report;
}

}  // namespace

void run_target_bench(const Experiment& experiment, bool profile, Job& job) {
  std::optional<OutputFolder> output;
  std::optional<Preparation> prepared;
  std::optional<TargetSpec> spec;
  job.world.agree([&] {
    prepared.emplace(experiment);
    prepared->experiment.bench.context = bench_contexts(experiment, prepared->target.max_positions);
    int& prefill_tokens = prepared->experiment.bench.prefill_tokens;
    prefill_tokens = std::min(prefill_tokens, prepared->target.max_positions);
    spec.emplace(setup_for(*prepared), prepared->target, Shard{job.world.rank(), job.world.size()});
    if (job.world.rank() == 0) output.emplace(job.output, std::vector<std::string>{kBenchFile});
  });

  BenchReport report = measure_parts(*spec, prepared->experiment.bench, profile, job.world);
  if (!sweep_of(*prepared).empty()) {
    Target target(spec->setup, job.world);
    job.world.agree(
        [&] { time_rounds(*bench_subject(target), sweep_of(*prepared), prepared->experiment.bench, profile, report); });
  }
  job.world.agree([&] {
    if (!output) return;
    Experiment resolved = prepared->experiment;
    resolved.runtime = spec->setup.runtime;
    // The drafter's formats and modes have no part in it.
    fmt::print("{}", to_text(report, {}));
    output->write(kBenchFile, to_json(report, resolved));
  });
}

}  // namespace dspark
