#include "commands/replay/command.h"

#include <nlohmann/json.hpp>

#include <optional>

#include "commands/replay/replay.h"
#include "commands/replay/summary_text.h"
#include "commands/sweep/sweep.h"
#include "model/drafter/drafter_weights.h"
#include "model/weights/weight_files.h"
#include "runtime/drafter/driver_rank.h"
#include "runtime/drafter/local_drafter.h"
#include "runtime/drafter/shard_spec.h"
#include "runtime/drafter/started_rank.h"

namespace dspark {
namespace {

std::string drafter_fingerprint(const DrafterOptions& options, const DrafterConfig& config) {
  std::optional<DrafterFiles> files;
  if (!options.random_weights)
    files.emplace(ShardSpec(options, config, {}).weights, config, options.path, options.target);
  return fmt::format("{:016x}", checkpoint_fingerprint(options.path, files ? &files->weights : nullptr));
}

ResultJson describe(const LocalDrafter& drafter) {
  ResultJson json = to_json(drafter.platform());
  json["cache_tokens"] = drafter.cache_tokens();
  json["memory"] = to_json(drafter.memory());
  return json;
}

/// What rank 0 has learnt that the others need.
struct Orders {
  bool draft = false;
  int64_t wanted_cache_tokens = 0;
};

/// Rank 0 alone gets a `replay`.
Orders prepare(const Experiment& experiment, Job& job, std::optional<Replay>& replay) {
  Orders orders;
  job.world.agree([&] {
    if (job.world.rank() != 0) return;
    const DrafterConfig config = read_drafter_config(experiment.drafter.path);
    replay.emplace(experiment, config, drafter_fingerprint(experiment.drafter, config), job.output);
    orders = {.draft = !replay->summary_if_complete(), .wanted_cache_tokens = replay->wanted_cache_tokens()};
  });
  return job.world.gather_value(orders).front();
}

DrafterOptions drafter_options(const Experiment& experiment, const Orders& orders) {
  DrafterOptions options = experiment.drafter;
  options.wanted_cache_tokens = orders.wanted_cache_tokens;
  options.inspect = experiment.replay.inspects();
  return options;
}

void check(const Experiment& experiment, Job& job) {
  std::optional<Replay> replay;
  const Orders orders = prepare(experiment, job, replay);
  if (orders.draft) check_start(drafter_options(experiment, orders), job.world);
}

ResultJson run(const Experiment& experiment, Job& job) {
  std::optional<Replay> replay;
  const Orders orders = prepare(experiment, job, replay);
  if (!orders.draft) return replay ? replay->summary_if_complete().value() : ResultJson();

  ResultJson summary;
  LocalDrafter shard(drafter_options(experiment, orders), job.world);
  run_on_driver_rank(shard, job.world, [&](Drafter& drafter) {
    summary = replay->run(drafter, job.shutdown_hook, [&] { return describe(shard); });
  });
  return summary;
}

}  // namespace

void run_replay(const Experiment& experiment, Job& job) {
  run_once_or_sweep({"replay", check, run, summary_text}, experiment, job);
}

}  // namespace dspark
