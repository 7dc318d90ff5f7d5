#pragma once

#include <functional>
#include <string>

#include "collectives/topology.h"

namespace dspark {

/// What the ranks find of the links between the GPUs of their hosts. It is the same on every rank.
struct PeerLinks {
  /// Whether the user has turned peer access off for NCCL, on any rank.
  bool disabled = false;
  /// Whether NVLink joins every two GPUs of a host.
  bool nvlink = true;
  /// Maps the host's other GPUs and exchanges a row with them. Returns why some rank could not, with the fix, or
  /// nothing. It is called at most once.
  std::function<std::string()> try_out;
};

struct TransportChoice {
  Transport transport = Transport::kNone;
  /// False if peers were tried and did not work. They would not for NCCL either.
  bool peers_reachable = true;
  /// Why something faster was not possible, and the fix. Empty if nothing was lost.
  std::string warning;
};

/// Resolves `runtime.collectives`, alike on every rank. Refuses a transport that was asked for and cannot work.
TransportChoice choose_transport(Transport wanted, DeviceKind device, const Topology& topology, const PeerLinks& links);

}  // namespace dspark
