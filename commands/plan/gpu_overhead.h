#pragma once

#include <algorithm>

#include "collectives/gpu_groups.h"
#include "kernels/devices.h"
#include "runtime/engine/runtime_options.h"

namespace dspark {

/// What a GPU holds besides the models: CUDA itself, and what the reductions take. Unless told otherwise, it takes the
/// hosts to be as full as peer memory allows.
inline int64_t gpu_overhead(const RuntimeOptions& options, ReductionLimits limits, int ranks) {
  if (options.device == DeviceKind::kCpu) return 0;
  if (ranks == 1) return kCudaOverheadBytes;
  const int hosts = std::max(ceil_div(ranks, kMaxPeers), options.collectives == Transport::kTwoLevel ? 2 : 1);
  int64_t bytes = kCudaOverheadBytes;
  if (options.collectives != Transport::kNccl) bytes += mailbox_bytes(limits, ceil_div(ranks, hosts));
  if (options.collectives == Transport::kNccl || hosts > 1) bytes += kNcclOverheadBytes;
  return bytes;
}

}  // namespace dspark
