#include "runtime/bench/command.h"

#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "collectives/gpu_groups.h"
#include "runtime/bench/report.h"
#include "runtime/reports/output_folder.h"

namespace dspark {
namespace {

constexpr const char* kResultFile = "bench.json";

/// Each request takes in as many rows as if half of its drafts had been accepted: 4 for 7 drafts.
std::vector<RoundLoad> sweep_of(const Experiment& experiment, const DrafterConfig& config) {
  const int drafts = experiment.drafter.draft_tokens(config);
  std::vector<RoundLoad> loads;
  for (const int batch : experiment.bench.batch) {
    for (const int context : experiment.bench.context) {
      const RoundLoad load{batch, context, experiment.drafter.block_rows(config), ceil_div(drafts + 1, 2)};
      if (drafts == 0) refuse("drafter.tokens is 0, so there is no round to time");
      if (context < load.block_rows + load.new_rows || context > config.max_positions) {
        refuse("bench.context has {}, but must be from {}, a round's own rows, to max_position_embeddings, {}", context,
               load.block_rows + load.new_rows, config.max_positions);
      }
      loads.push_back(load);
    }
  }
  return loads;
}

/// The default suits any model.
int prefill_tokens(const Experiment& experiment, const DrafterConfig& config) {
  return std::min(experiment.bench.prefill_tokens, config.max_positions - 1);
}

BenchReport measure(const Experiment& experiment, LocalDrafter& drafter, bool profile) {
  const DrafterConfig& config = drafter.config();
  Rank& rank = *drafter.internals().rank;
  const int shares = rank.world().size() * experiment.bench.one_rank_of;
  BenchReport report{.platform = drafter.platform(), .one_rank_of = experiment.bench.one_rank_of};
  {
    DrafterBench bench(drafter, experiment.bench.repeats);
    for (const RoundLoad& load : sweep_of(experiment, config)) {
      spdlog::info("timing batch {}, context {}", load.batch, load.context);
      report.rounds.push_back({load, bench.time_rounds(load, profile)});
    }
    if (const int tokens = prefill_tokens(experiment, config); tokens > 0) {
      spdlog::info("timing a prefill of {} tokens", tokens);
      report.prefill = {tokens, bench.time_prefill(tokens)};
    }
  }
  report.memory = drafter.memory();
  report.collectives = sweep_collectives(experiment, rank, padded(config.hidden));

  report.ceilings = measure_ceilings(rank);
  for (BenchReport::Round& round : report.rounds)
    round.floor_ms = floor_ms(config, shares, round.load, report.ceilings);
  if (report.prefill)
    report.prefill->floor_ms = report.ceilings.floor_ms(context_cost(config, shares, report.prefill->tokens));
  return report;
}

}  // namespace

DrafterOptions bench_options(const Experiment& experiment, const DrafterConfig& config) {
  DrafterOptions options = experiment.drafter;
  options.one_rank_of = experiment.bench.one_rank_of;
  options.max_batch = 1;
  options.wanted_cache_tokens = cache_footprint(prefill_tokens(experiment, config), options, config);
  for (const RoundLoad& load : sweep_of(experiment, config)) {
    options.max_batch = std::max(options.max_batch, load.batch);
    // Or the new rows would take a pass of their own, outside the timed graph.
    options.prefill_rows = std::max(options.prefill_rows, load.batch * load.new_rows);
    const int64_t each = cache_footprint(load.context - load.block_rows, options, config);
    options.wanted_cache_tokens = std::max(options.wanted_cache_tokens, load.batch * each);
  }
  options.cache_tokens = options.cache_tokens.value_or(options.wanted_cache_tokens);
  return options;
}

void run_bench(const Experiment& experiment, bool profile, Job& job) {
  std::optional<OutputFolder> output;
  DrafterOptions options;
  job.world.agree([&] {
    if (experiment.bench.stream_ranks > 1 && job.world.size() > 1) refuse("bench.stream_ranks needs a job of one rank");
    options = bench_options(experiment, read_drafter_config(experiment.drafter.path));
    if (job.world.rank() == 0) output.emplace(job.output, std::vector<std::string>{kResultFile});
  });

  if (experiment.bench.stream_ranks > 1) allow_stream_ranks();
  LocalDrafter drafter(options, job.world);
  job.world.agree([&] {
    const BenchReport report = measure(experiment, drafter, profile);
    if (!output) return;
    fmt::print("{}", to_text(report));
    output->write(kResultFile, to_json(report, experiment));
  });
}

}  // namespace dspark
