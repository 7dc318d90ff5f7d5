#include "runtime/replay/command.h"

#include <nlohmann/json.hpp>

#include <optional>

#include "base/mapped_file.h"
#include "base/stable_hash.h"
#include "model/weight_files.h"
#include "runtime/blueprint.h"
#include "runtime/lead.h"
#include "runtime/local_drafter.h"
#include "runtime/replay/replay.h"
#include "runtime/replay/summary_text.h"

namespace dspark {
namespace {

/// Notices a checkpoint that was trained further in place, or another LM head at the same path.
std::string drafter_fingerprint(const DrafterOptions& options, const DrafterConfig& config) {
  StableHash hash;
  hash.add(MappedFile(options.path / "config.json").bytes());
  if (!options.random_weights) {
    const Blueprint whole(options, config, {0, 1});
    hash.add(std::to_string(WeightFiles(whole.weights, options.path, options.target).fingerprint()));
  }
  return fmt::format("{:016x}", hash.value());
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

}  // namespace

void run_replay(const Experiment& experiment, Job& job) {
  std::optional<Replay> replay;
  std::optional<ResultJson> summary;
  Orders orders;
  job.world.agree([&] {
    if (job.world.rank() != 0) return;
    const DrafterConfig config = read_drafter_config(experiment.drafter.path);
    replay.emplace(experiment, config, drafter_fingerprint(experiment.drafter, config), job.output);
    summary = replay->summary_if_complete();
    orders = {.draft = !summary, .wanted_cache_tokens = replay->wanted_cache_tokens()};
  });
  orders = job.world.gather_value(orders).front();

  if (orders.draft) {
    DrafterOptions options = experiment.drafter;
    options.wanted_cache_tokens = orders.wanted_cache_tokens;
    options.inspect = experiment.replay.inspects();
    LocalDrafter shard(options, job.world);
    lead(shard, job.world,
         [&](Drafter& drafter) { summary = replay->run(drafter, job.last_will, [&] { return describe(shard); }); });
  }
  if (summary) fmt::print("{}", summary_text(*summary));
}

}  // namespace dspark
