#include "commands/bench/command.h"

#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "collectives/gpu_groups.h"
#include "commands/bench/report.h"
#include "commands/results/output_folder.h"
#include "kernels/devices.h"
#include "runtime/drafter/request_checks.h"

namespace dspark {
namespace {

/// Each request takes in as many rows as if half of its drafts had been accepted: 4 for 7 drafts.
std::vector<RoundLoad> sweep_of(const Experiment& experiment, const DrafterConfig& config) {
  const int drafts = experiment.drafter.draft_tokens(config);
  std::vector<RoundLoad> loads;
  for (const int batch : experiment.bench.batch) {
    for (const int context : bench_contexts(experiment, config.max_positions)) {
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

RequestOptions request_options(const Experiment& experiment) {
  return {.temperature = experiment.sampling.temperature, .seed = experiment.sampling.seed};
}

void prepare_stream_ranks(int streams, const Communicator& world) {
  if (world.size() > 1) refuse("bench.stream_ranks is {}, which needs a job of one rank", streams);
  allow_stream_ranks();
  if (const GpuSurvey survey = survey_gpus(); survey.gpus.empty()) {
    refuse("bench.stream_ranks is {}, which needs a GPU: {}", streams, survey.why_none);
  }
}

/// With the values that the bench runs with, where it or the checkpoint chose them.
Experiment resolve(Experiment experiment, const DrafterConfig& config) {
  experiment.drafter = bench_options(experiment, config);
  experiment.drafter.tokens = experiment.drafter.draft_tokens(config);
  // The taps are noise, so their kind needs no confirming.
  experiment.drafter.taps = experiment.drafter.taps.value_or(config.tap_kind.value_or(TapKind::kPrefix));
  experiment.bench.context = bench_contexts(experiment, config.max_positions);
  experiment.bench.prefill_tokens = prefill_tokens(experiment, config);
  return experiment;
}

void add_floors(LocalDrafter& drafter, BenchReport& report) {
  const DrafterConfig& config = drafter.config();
  Rank& rank = *drafter.internals().rank;
  const int shares = rank.world().size() * report.one_rank_of;
  report.ceilings = measure_ceilings(rank);
  for (BenchReport::Round& round : report.rounds) {
    round.floor_ms = floor_ms(config, shares, round.load, report.ceilings, drafter.internals().spec->options.window);
  }
  if (report.prefill) {
    report.prefill->floor_ms = report.ceilings.floor_ms(context_cost(config, shares, report.prefill->tokens));
  }
}

BenchReport measure(const Experiment& experiment, LocalDrafter& drafter, bool profile) {
  const DrafterConfig& config = drafter.config();
  Rank& rank = *drafter.internals().rank;
  BenchReport report{.platform = drafter.platform(), .one_rank_of = experiment.bench.one_rank_of};
  {
    DrafterBench bench(drafter, experiment.bench.repeats, request_options(experiment));
    for (const RoundLoad& load : sweep_of(experiment, config)) {
      spdlog::info("timing batch {}, context {}", load.batch, load.context);
      report.rounds.push_back({load, bench.time_rounds(load, profile)});
    }
    if (const int tokens = experiment.bench.prefill_tokens; tokens > 0) {
      spdlog::info("timing a prefill of {} tokens", tokens);
      report.prefill = {tokens, bench.time_prefill(tokens)};
    }
  }
  report.memory = drafter.memory();
  report.collectives = sweep_collectives(experiment, rank, padded(config.hidden));

  for (const int batch : profile ? experiment.bench.batch : std::vector<int>{}) {
    const ShardSpec& spec = *drafter.internals().spec;
    std::ranges::copy(time_fusions(rank, spec.shape, batch * spec.block_rows(), experiment.bench.repeats),
                      std::back_inserter(report.fusions));
  }
  if (!rank.device().batch_invariant()) add_floors(drafter, report);
  return report;
}

/// Shows what batch invariance costs, or what the certified argmax saves.
void add_plain_times(const Experiment& experiment, Communicator& world, BenchReport& report) {
  DrafterOptions options = experiment.drafter;
  if (!options.batch_invariant && !options.certified_argmax) return;
  options.batch_invariant = options.certified_argmax = false;
  LocalDrafter drafter(options, world);
  if (experiment.drafter.batch_invariant) world.agree([&] { add_floors(drafter, report); });
  DrafterBench bench(drafter, experiment.bench.repeats, request_options(experiment));
  for (BenchReport::Round& round : report.rounds) round.plain_step_ms = bench.time_rounds(round.load, false).step_ms;
}

}  // namespace

std::vector<int> bench_contexts(const Experiment& experiment, int max_positions) {
  std::vector<int> contexts = experiment.bench.context;
  if (experiment.given.contains("bench.context")) return contexts;
  for (int& context : contexts) context = std::min(context, max_positions);
  contexts.erase(std::ranges::unique(contexts).begin(), contexts.end());
  return contexts;
}

void size_cache_for_sweep(DrafterOptions& options) {
  constexpr const char* kSweepKeys = "bench.batch, bench.context or bench.prefill_tokens";
  const int64_t needed = options.wanted_cache_tokens;
  if (needed > kMaxCacheTokens) {
    refuse("the sweep needs {} cache tokens, but the limit is {}; lower {}", needed, kMaxCacheTokens, kSweepKeys);
  }
  options.cache_tokens = options.cache_tokens.value_or(needed);
  const int64_t held = options.tokens_in_cache_pages();
  if (held < needed) {
    refuse("the sweep needs {} cache tokens, but runtime.cache_tokens is {}; raise it, or lower {}", needed,
           *options.cache_tokens, kSweepKeys);
  }
  options.memory_advice = held > needed ? "leave runtime.cache_tokens at auto, which is what the sweep needs"
                                        : fmt::format("use more GPUs, or lower {}", kSweepKeys);
}

DrafterOptions bench_options(const Experiment& experiment, const DrafterConfig& config) {
  DrafterOptions options = experiment.drafter;
  options.one_rank_of = experiment.bench.one_rank_of;
  options.probabilities = is_sampled(request_options(experiment));
  options.max_batch = 1;
  options.wanted_cache_tokens = cache_footprint(std::max(prefill_tokens(experiment, config), 1), options, config);
  for (const RoundLoad& load : sweep_of(experiment, config)) {
    options.max_batch = std::max(options.max_batch, load.batch);
    // Or the new rows would take a pass of their own, outside the timed graph.
    options.prefill_rows = std::max(options.prefill_rows, load.batch * load.new_rows);
    const int64_t each = cache_footprint(load.context - load.block_rows, options, config);
    options.wanted_cache_tokens = std::max(options.wanted_cache_tokens, load.batch * each);
  }
  size_cache_for_sweep(options);
  return options;
}

void run_bench(const Experiment& experiment, bool profile, Job& job) {
  if (experiment.bench.model == BenchedModel::kTarget) {
    run_target_bench(experiment, profile, job);
    return;
  }
  std::optional<OutputFolder> output;
  Experiment resolved;
  job.world.agree([&] {
    if (experiment.bench.stream_ranks > 1) prepare_stream_ranks(experiment.bench.stream_ranks, job.world);
    resolved = resolve(experiment, read_drafter_config(experiment.drafter.path));
    if (job.world.rank() == 0) output.emplace(job.output, std::vector<std::string>{kBenchFile});
  });

  BenchReport report;
  {
    LocalDrafter drafter(resolved.drafter, job.world);
    job.world.agree([&] { report = measure(resolved, drafter, profile); });
  }
  add_plain_times(resolved, job.world, report);
  job.world.agree([&] {
    if (!output) return;
    if (resolved.drafter.probabilities) {
      fmt::print("Drafts are sampled at temperature {}, with their probabilities.\n", resolved.sampling.temperature);
    }
    fmt::print("{}", to_text(report, resolved.drafter));
    output->write(kBenchFile, to_json(report, resolved));
  });
}

}  // namespace dspark
