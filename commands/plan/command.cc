#include "commands/plan/command.h"

#include <nlohmann/json.hpp>

#include "base/units.h"
#include "commands/bench/command.h"
#include "commands/plan/gpu_overhead.h"
#include "commands/replay/workload.h"
#include "commands/reports/text_table.h"
#include "commands/results/output_folder.h"
#include "runtime/drafter/drafter_spec.h"

namespace dspark {
namespace {

constexpr const char* kResultFile = "plan.json";

struct RankPlan {
  DrafterShape shape;
  MemoryUse memory;
  /// On a GPU: CUDA itself, and what the reductions take.
  int64_t overhead = 0;
  int64_t round_bytes = 0;

  int64_t total() const { return memory.total() + overhead; }
};

/// The weights that a round reads. The Markov projection counts once per draft, and the key and value projections
/// twice: for the context and for the block. The few rows that the certified argmax scores again are left out.
int64_t round_bytes(const DrafterSpec& spec) {
  const DrafterShape& shape = spec.shape;
  int64_t bytes = Weight{nullptr, shape.attention.kv_width(), shape.hidden, spec.config.layers, shape.format}.bytes();
  for (const WeightSpec& entry : spec.weights) {
    const std::string_view name = entry.name;
    const bool stood_in_for = spec.options().certified_argmax && (name == "lm_head" || name == "markov_w2");
    if (entry.lookup || stood_in_for) continue;
    bytes += entry.bytes() * (name.ends_with("markov_w2") ? spec.draft_tokens() : 1);
  }
  return bytes;
}

DrafterSetup replay_setup(const Experiment& experiment, const DrafterConfig& config) {
  CaptureSet captures(experiment.replay, config);
  DrafterSetup setup = experiment.drafter_setup();
  setup.runtime.wanted_cache_tokens =
      survey(captures, std::vector<bool>(captures.size()), experiment, config).cache_tokens;
  setup.drafter.inspect = experiment.replay.inspects();
  return setup;
}

RankPlan plan_rank(const DrafterSpec& spec, int ranks) {
  return {.shape = spec.shape,
          .memory = spec.memory(spec.setup.runtime.tokens_in_cache_pages()),
          .overhead = gpu_overhead(spec.setup.runtime, spec.reduction_limits(), ranks),
          .round_bytes = round_bytes(spec)};
}

std::string to_text(const std::vector<RankPlan>& plans) {
  TextTable table({"rank", "heads", "MLP", "vocabulary", "tap columns", "weights", "cache", "workspace", "CUDA",
                   "total", "read per round"});
  for (size_t rank = 0; rank < plans.size(); ++rank) {
    const RankPlan& plan = plans[rank];
    table.add({std::to_string(rank), to_text(plan.shape.attention.heads()), to_text(plan.shape.mlp),
               to_text(plan.shape.vocabulary), to_text(plan.shape.tap_columns), format_bytes(plan.memory.weights),
               format_bytes(plan.memory.cache), format_bytes(plan.memory.workspace), format_bytes(plan.overhead),
               format_bytes(plan.total()), format_bytes(plan.round_bytes)});
  }
  return table.text();
}

ResultJson to_json(const RankPlan& plan) {
  ResultJson json{{"heads", to_json(plan.shape.attention.heads())},
                  {"mlp", to_json(plan.shape.mlp)},
                  {"vocabulary", to_json(plan.shape.vocabulary)},
                  {"tap_columns", to_json(plan.shape.tap_columns)}};
  json.update(planned_bytes(plan.memory));
  json.update({{"cuda_bytes", plan.overhead}, {"total_bytes", plan.total()}, {"round_bytes", plan.round_bytes}});
  return json;
}

void plan_drafter(const Experiment& experiment, std::string_view command, int ranks, ResultJson& json) {
  const DrafterConfig config = read_drafter_config(experiment.drafter.path);
  const DrafterSetup setup = command == "replay"  ? replay_setup(experiment, config)
                             : command == "serve" ? DrafterSetup{experiment.drafter, experiment.runtime}
                                                  : bench_setup(experiment, config);
  const RuntimeOptions& options = setup.runtime;

  std::vector<RankPlan> plans;
  json["one_rank_of"] = options.one_rank_of;
  json["max_batch"] = options.max_batch;
  for (int rank = 0; rank < ranks; ++rank) {
    const DrafterSpec spec(setup, config, {rank, ranks});
    if (options.device == DeviceKind::kCuda) spec.check_gpu_limits();
    plans.push_back(plan_rank(spec, ranks));
    json["cache_tokens"] = spec.setup.runtime.tokens_in_cache_pages();
    json["cache_bytes_per_token"] =
        std::max(json.value("cache_bytes_per_token", int64_t{0}), spec.cache_bytes_per_token());
    json["shards"].push_back(to_json(plans.back()));
  }
  if (options.one_rank_of > 1) fmt::print("One rank's share of {}.\n", options.one_rank_of);
  fmt::print("For `{}`, with a batch of {} and a cache of {} tokens:\n{}", command, options.max_batch,
             json["cache_tokens"].get<int64_t>(), to_text(plans));
  fmt::print(
      "A round also reads {} bytes per token of context, less what lies behind a window.\nEvery rank holds {}; all "
      "else is split.\n",
      json["cache_bytes_per_token"].get<int64_t>(),
      std::holds_alternative<MlaShape>(config.attention)
          ? "the whole cache, the projections into the latents and the Markov embedding"
          : "the Markov embedding, and the KV heads that its query heads read");
}

/// A bench chooses its own batch, so a file that sets one, and has no `bench` keys, is for a server.
std::string_view planned_command(const Experiment& experiment) {
  if (!experiment.replay.captures.empty()) return "replay";
  if (experiment.plans_generation()) return "generate";
  const std::set<std::string>& given = experiment.given;
  const bool serves = given.contains("serve") || (given.contains("runtime.max_batch") && !given.contains("bench"));
  return serves ? "serve" : "bench";
}

void print_what_is_left_out(const Experiment& experiment, std::string_view command) {
  for (const char* section : {"generate", "serve", "bench"}) {
    if (section != command && experiment.given.contains(section)) fmt::print("The `{}` keys are left out.\n", section);
  }
  if (command == "bench" && experiment.bench.model == BenchedModel::kTarget) {
    fmt::print("The target is left out; set generate.prompts to plan it.\n");
  }
  if (experiment.sweep.wanted()) fmt::print("The sweep's lists are left out; --set a point's values to plan it.\n");
}

}  // namespace

void run_plan(const Experiment& experiment, int ranks, Job& job) {
  job.world.agree([&] {
    if (job.world.rank() != 0) return;
    const OutputFolder output(job.output, {kResultFile});
    const std::string_view command = planned_command(experiment);
    ResultJson json{{"format_version", kResultFormatVersion}, {"command", command}, {"ranks", ranks}};
    command == "generate" ? plan_generation(experiment, ranks, json) : plan_drafter(experiment, command, ranks, json);
    print_what_is_left_out(experiment, command);
    output.write(kResultFile, json);
  });
}

}  // namespace dspark
