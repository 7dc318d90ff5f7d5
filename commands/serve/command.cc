#include "commands/serve/command.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <optional>

#include "commands/experiment/logging.h"
#include "commands/serve/address_file.h"
#include "commands/serve/monitor.h"
#include "runtime/drafter/drafter_engine.h"
#include "runtime/drafter/driver_rank.h"
#include "runtime/drafter/local_drafter.h"
#include "runtime/service/server.h"

namespace dspark {
namespace {

void reload(Drafter& drafter, const std::filesystem::path& folder, ServiceMetrics& metrics) {
  const Stopwatch stopwatch;
  try {
    drafter.reload(folder);
    metrics.reloads.Add({{"outcome", "done"}}).Increment();
    spdlog::info("reloaded {} in {:.1f} s", folder.string(), stopwatch.elapsed().count());
  } catch (const InputError& error) {
    metrics.reloads.Add({{"outcome", "refused"}}).Increment();
    spdlog::warn("the reload is refused: {}", error.what());
  }
}

}  // namespace

void run_serve(const Experiment& experiment, Job& job) {
  // Only the first heap can be trimmed to its end, and each client's thread would get another.
  mallopt(M_ARENA_MAX, 1);
  log_with_times();
  const ServeOptions& options = experiment.serve;
  std::optional<Server> server;
  std::optional<Monitor> monitor;
  std::optional<AddressFile> address_file;
  job.world.agree([&] {
    if (job.world.rank() != 0) return;
    address_file.emplace(options.address_file);
    server.emplace(options, experiment.runtime.timeout);
    if (options.metrics.empty()) return;
    monitor.emplace(Address::parse(options.metrics), server->metrics());
    spdlog::info("/metrics and /health are on port {}", monitor->port());
  });

  DrafterSetup setup{experiment.drafter, experiment.runtime};
  setup.drafter.client_share = options.client_cache_share;
  LocalDrafter shard(setup, job.world);
  run_on_driver_rank(shard, job.world, [&](Drafter& drafter) {
    // The clients are told if the job is ended from another thread, as when a rank is lost.
    const ShutdownGuard guard(job.shutdown_hook, [&](const std::string& /*reason*/) { server->shut_down(); });
    ServiceMetrics& metrics = server->metrics();
    metrics.cache_tokens.Set(static_cast<double>(shard.cache_tokens()));
    address_file->write(server->address());
    server->run(drafter, job.stop, [&] {
      if (job.is_interrupted()) server->shut_down();
      if (job.take_reload_request()) reload(drafter, experiment.drafter.path, metrics);
      metrics.free_cache_tokens.Set(static_cast<double>(shard.engine().cache().pool().free_tokens()));
      const char* damage = shard.engine().is_damaged() ? "the weights are damaged; reload a sound checkpoint" : nullptr;
      if (monitor) monitor->set_trouble(job.stop.stop_requested() ? "draining" : damage);
    });
  });
}

}  // namespace dspark
