#pragma once

#include <functional>
#include <string>

#include "collectives/topology.h"

namespace dspark {

struct TransportChoice {
  Transport transport = Transport::kNone;
  /// False if peers were tried and could not be mapped. NCCL would then fail to map them too.
  bool peers_reachable = true;
  /// Why something faster was not possible, and the fix. Empty if nothing was lost.
  std::string warning;
};

/// Resolves `runtime.collectives`, alike on every rank. Refuses a transport that was asked for and cannot work.
/// `map_peers` is called at most once. It returns why some rank cannot map its host's other GPUs, or nothing.
TransportChoice choose_transport(Transport wanted, DeviceKind device, const Topology& topology,
                                 const std::function<std::string()>& map_peers);

}  // namespace dspark
