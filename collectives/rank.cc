#include "collectives/rank.h"

#include <fmt/ranges.h>
#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/host.h"
#include "base/log.h"
#include "base/version.h"
#include "collectives/gpu_groups.h"
#include "collectives/host_group.h"

namespace dspark {
namespace {

std::string processor_name() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(": ") + 2);
  }
  return "CPU";
}

/// The GPU if every rank has one, for all ranks must compute alike.
DeviceKind choose_device(DeviceKind wanted, const GpuSurvey& survey, Communicator& world) {
  if (wanted == DeviceKind::kCpu) return wanted;
  const std::vector<std::string> obstacles = world.gather_text(survey.why_none, Patience::kWhileAlive);
  for (int rank = 0; rank < world.size(); ++rank) {
    if (obstacles[rank].empty()) continue;
    const std::string reason = fmt::format("rank {} has no GPU: {}", rank, obstacles[rank]);
    if (wanted == DeviceKind::kCuda) throw AgreedInputError("runtime.device is cuda, but " + reason);
    logger()->info("device: cpu, because {}", reason);
    return DeviceKind::kCpu;
  }
  if (wanted == DeviceKind::kAuto) logger()->info("device: cuda, because every rank has a GPU");
  return DeviceKind::kCuda;
}

Gpu choose_gpu(std::optional<int> wanted, const GpuSurvey& survey, int local_rank) {
  // A rank that is shown only its own GPU wraps around to it.
  if (!wanted) return survey.gpus[local_rank % survey.gpus.size()];
  const auto found = std::ranges::find(survey.gpus, *wanted, &Gpu::index);
  if (found != survey.gpus.end()) return *found;
  if (survey.gpus.empty()) refuse("runtime.gpu is {}, but {}", *wanted, survey.why_none);
  std::vector<int> usable(survey.gpus.size());
  std::ranges::transform(survey.gpus, usable.begin(), &Gpu::index);
  refuse("runtime.gpu is {}, but the GPUs that this process can use are: {}", *wanted, fmt::join(usable, ", "));
}

}  // namespace

Rank::Rank(const RankOptions& options, Communicator& world) : world_(world) {
  open_device(options);
  world.agree([&] { connect(options); });
  if (platform_.device == DeviceKind::kCuda) platform_.versions = gpu_library_versions();
  platform_.versions["dspark"] = version();
  platform_.versions["mpi"] = world.description();
}

void Rank::warn(const std::string& warning) {
  logger()->warn("{}", warning);
  platform_.warnings.push_back(warning);
}

void Rank::open_device(const RankOptions& options) {
  const GpuSurvey survey = options.device == DeviceKind::kCpu ? GpuSurvey{} : survey_gpus();
  platform_.device = choose_device(options.device, survey, world_);
  for (std::string& host : world_.gather_text(host_name(), Patience::kWhileAlive)) {
    platform_.ranks.push_back({.host = std::move(host)});
  }
  claim_threads(topology().host_mates(world_.rank()));

  Gpu gpu;
  world_.agree([&] {
    const bool is_named = options.gpu && options.device != DeviceKind::kCpu;
    if (platform_.device == DeviceKind::kCuda || is_named) {
      gpu = choose_gpu(options.gpu, survey, topology().local_rank(world_.rank()));
    }
  });
  if (platform_.device == DeviceKind::kCuda) {
    gpu_ = gpu.index;
    device_ = make_cuda_device(gpu, options.timeout, options.kernels, options.batch_invariant);
  } else {
    device_ = make_cpu_device(threads_, options.batch_invariant);
  }
  const auto names = world_.gather_text(gpu_ ? gpu.name : processor_name(), Patience::kWhileAlive);
  const auto uuids = world_.gather_text(gpu_ ? gpu.uuid : "");
  for (int rank = 0; rank < world_.size(); ++rank) {
    platform_.ranks[rank].device = names[rank];
    platform_.ranks[rank].gpu_uuid = uuids[rank];
  }
}

void Rank::claim_threads(const std::vector<int>& host_mates) {
  // Ranks that are allowed the same processors divide them.
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  const std::vector<cpu_set_t> all = world_.gather_value(allowed);
  const auto rivals = std::ranges::count_if(host_mates, [&](int mate) { return CPU_EQUAL(&all[mate], &allowed); });
  threads_ = std::clamp(omp_get_num_procs() / static_cast<int>(rivals), 1, omp_get_max_threads());

  // Two logical processors may be the two halves of one core.
  const int64_t fair_share = sysconf(_SC_NPROCESSORS_ONLN) / std::ssize(host_mates);
  const std::vector<int> pinned = world_.gather_value<int>(omp_get_num_procs() < std::min<int64_t>(fair_share, 3));
  if (platform_.device == DeviceKind::kCpu && std::ranges::count(pinned, 1) > 0) {
    warn("ranks are pinned to one core each while others idle; pass --bind-to none to mpirun, or -c to srun");
  }
}

void Rank::connect(const RankOptions& options) {
  TransportChoice choice;
  if (platform_.device == DeviceKind::kCuda && world_.size() > 1) {
    if (topology().shares_gpus()) {
      warn("ranks share a GPU and take turns on it: results are right, but times mean nothing; start one rank per GPU");
    }
    GpuGroup connected =
        connect_gpus(options.collectives, *device_, world_, topology(), options.limits, options.timeout);
    choice = connected.choice;
    group_ = std::move(connected.group);
  } else {
    choice = choose_transport(options.collectives, platform_.device, topology(), {});
    group_ = world_.size() > 1 ? std::make_unique<HostGroup>(*device_, world_) : std::make_unique<Group>(*device_);
  }
  platform_.transport = choice.transport;
  if (!choice.warning.empty()) warn(choice.warning);
}

}  // namespace dspark
