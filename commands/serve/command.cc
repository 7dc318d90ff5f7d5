#include "commands/serve/command.h"

#include <malloc.h>

#include <optional>

#include "runtime/drafter/driver_rank.h"
#include "runtime/drafter/local_drafter.h"
#include "runtime/service/server.h"

namespace dspark {
namespace {

/// Has the clients told if the job is ended from another thread, as when a rank is lost.
class Farewell {
 public:
  Farewell(ShutdownHook& shutdown_hook, Server& server) : shutdown_hook_(shutdown_hook) {
    shutdown_hook_.set([&server](const std::string& /*reason*/) { server.shut_down(); });
  }
  Farewell(const Farewell&) = delete;
  Farewell& operator=(const Farewell&) = delete;
  ~Farewell() { shutdown_hook_.set(nullptr); }

 private:
  ShutdownHook& shutdown_hook_;
};

}  // namespace

void run_serve(const Experiment& experiment, Job& job) {
  // Only the first heap can be trimmed to its end, and each client's thread would get another.
  mallopt(M_ARENA_MAX, 1);
  std::optional<Server> server;
  job.world.agree([&] {
    if (job.world.rank() == 0) server.emplace(experiment.serve, experiment.runtime.timeout);
  });
  LocalDrafter shard({experiment.drafter, experiment.runtime}, job.world);
  run_on_driver_rank(shard, job.world, [&](Drafter& drafter) {
    const Farewell farewell(job.shutdown_hook, *server);
    server->run(drafter, job.stop);
  });
}

}  // namespace dspark
