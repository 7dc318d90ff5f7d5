#include "runtime/drafter/started_rank.h"

#include <optional>

#include "base/log.h"
#include "base/units.h"
#include "runtime/drafter/borrowing.h"

namespace dspark {
namespace {

/// A start up to the engine.
StartedRank prepare_rank(const DrafterOptions& options, Communicator& world, std::optional<DrafterFiles>& opened) {
  StartedRank started;
  world.agree([&] {
    started.spec =
        std::make_unique<ShardSpec>(options, read_drafter_config(options.path), Shard{world.rank(), world.size()});
    started.info = started.spec->info();
    if (!options.random_weights)
      opened.emplace(started.spec->weights, started.spec->config, options.path, options.target);
  });
  const ShardSpec& spec = *started.spec;
  check_same_checkpoint(options.path, opened ? &opened->weights : nullptr, world);

  started.rank = open_rank(options, spec.reduction_limits(), world);
  Rank& rank = *started.rank;
  for (const std::string& warning : spec.warnings()) rank.warn(warning);
  world.agree([&] {
    if (rank.platform().device == DeviceKind::kCuda) spec.check_gpu_limits();
    borrow_where_possible(*started.spec, rank.device());
  });
  started.cache_pages = agree_on_pages(options, spec.memory(0), spec.cache_bytes_per_token(), rank);
  return started;
}

}  // namespace

StartedRank start_rank(const DrafterOptions& options, Communicator& world) {
  std::optional<DrafterFiles> opened;
  StartedRank started = prepare_rank(options, world, opened);
  const ShardSpec& spec = *started.spec;
  const DrafterFiles* files = opened ? &*opened : nullptr;

  const Stopwatch loading;
  world.agree([&] { started.engine = std::make_unique<Engine>(spec, *started.rank, files, started.cache_pages); });
  world.agree([&] { started.engine->capture_rounds(); });
  logger()->info("ready in {:.1f} s, with {} of {} per rank and a cache of {} tokens", loading.elapsed().count(),
                 format_bytes(spec.memory(0).weights), files ? "weights" : "random weights",
                 int64_t{started.cache_pages} * kPageSize);
  return started;
}

void check_start(const DrafterOptions& options, Communicator& world) {
  std::optional<DrafterFiles> opened;
  prepare_rank(options, world, opened);
}

void reload(StartedRank& started, const std::filesystem::path& folder) {
  const ShardSpec& spec = *started.spec;
  Rank& rank = *started.rank;
  std::optional<DrafterFiles> files;
  rank.world().agree([&] {
    if (read_drafter_config(folder) != spec.config) refuse_other_model(folder);
    files.emplace(spec.weights, spec.config, folder, spec.options.target);
  });
  check_same_checkpoint(folder, &files->weights, rank.world());
  rank.device().activate();
  rank.world().agree([&] { started.engine->load(*files); });
}

}  // namespace dspark
