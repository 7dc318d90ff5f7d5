#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "collectives/communicator.h"
#include "collectives/group.h"
#include "collectives/transport_choice.h"

namespace dspark {

struct GpuGroup {
  TransportChoice choice;
  std::unique_ptr<Group> group;
};

/// Called by every rank, each with its CUDA device. `world` must outlive the group.
GpuGroup connect_gpus(Transport wanted, Device& device, Communicator& world, const Topology& topology,
                      ReductionLimits limits, Seconds timeout);

/// Ranks as concurrent streams of one GPU, joined by the peer-memory kernels. This measures and soaks the kernels
/// themselves, not a link between GPUs. Enqueue a step on every rank before waiting for any.
struct StreamRanks {
  std::vector<std::unique_ptr<Device>> devices;
  std::vector<std::unique_ptr<Group>> groups;
};

/// Needs CUDA_DEVICE_MAX_CONNECTIONS=32 from before the process first uses the GPU, so that no two streams share a
/// hardware queue.
StreamRanks make_stream_ranks(int ranks, ReductionLimits limits, Seconds timeout);

/// Of the CUDA driver, runtime and libraries. Empty in a build without them.
std::map<std::string, std::string> gpu_library_versions();

}  // namespace dspark
