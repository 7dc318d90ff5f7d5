#pragma once

#include <memory>
#include <optional>
#include <string>

#include "collectives/communicator.h"
#include "collectives/group.h"
#include "collectives/topology.h"
#include "kernels/devices.h"

namespace dspark {

struct RankOptions {
  DeviceKind device = DeviceKind::kAuto;
  Transport collectives = Transport::kAuto;
  KernelSet kernels = KernelSet::kAuto;
  Seconds timeout{30};
  ReductionLimits limits;
  bool batch_invariant = false;
  /// A CUDA device index. Default: by the rank's place on its host.
  std::optional<int> gpu;
};

/// One rank's device and its link to the others, which all ranks choose together from where they find themselves.
class Rank {
 public:
  /// Called by every rank of `world`, which must outlive it. Settings that cannot work throw an AgreedInputError.
  Rank(const RankOptions& options, Communicator& world);

  Communicator& world() const { return world_; }
  Device& device() const { return *device_; }
  Group& group() const { return *group_; }
  const Platform& platform() const { return platform_; }
  Topology topology() const { return Topology(platform_.ranks); }
  /// The CUDA device index, unless it computes on the CPU.
  std::optional<int> gpu() const { return gpu_; }
  /// This rank's share of its host's cores.
  int threads() const { return threads_; }

  /// Logs a warning that holds on every rank, and records it for the results.
  void warn(const std::string& warning);

 private:
  void open_device(const RankOptions& options);
  void claim_threads(const std::vector<int>& host_mates);
  void connect(const RankOptions& options);

  Communicator& world_;
  Platform platform_;
  int threads_ = 1;
  std::optional<int> gpu_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Group> group_;
};

}  // namespace dspark
