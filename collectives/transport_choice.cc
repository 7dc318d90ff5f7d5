#include "collectives/transport_choice.h"

#include "base/error.h"

namespace dspark {
namespace {

/// Why the ranks are not laid out as a peer-memory transport needs, or nothing.
std::string layout_obstacle(Transport transport, const Topology& topology) {
  const size_t per_host = topology.host_mates(0).size();
  if (transport == Transport::kPeer && !topology.one_host()) return "the ranks are on several hosts; use two_level";
  if (transport == Transport::kTwoLevel && topology.one_host()) return "the ranks are all on one host; use peer";
  if (!topology.even_hosts()) return "the hosts have different numbers of ranks; start equally many on each";
  if (per_host < 2 || per_host > kMaxPeers) {
    return fmt::format("a host has {} ranks; start 2 to {} on each", per_host, kMaxPeers);
  }
  return {};
}

TransportChoice choose_for_gpus(Transport wanted, const Topology& topology, const PeerLinks& links) {
  const bool demanded = wanted == Transport::kPeer || wanted == Transport::kTwoLevel;
  if (links.disabled && !demanded) return {.transport = Transport::kNccl};
  const Transport fastest = topology.one_host() ? Transport::kPeer : Transport::kTwoLevel;
  const size_t per_host = topology.host_mates(0).size();

  TransportChoice choice{.transport = Transport::kNccl};
  std::string obstacle = layout_obstacle(demanded ? wanted : fastest, topology);
  if (obstacle.empty()) {
    obstacle = links.try_out();
    choice.peers_reachable = obstacle.empty();
  }
  // Over PCIe, writes from every GPU to every other crowd the host's bridges, and can stall there.
  if (obstacle.empty() && !demanded && per_host > 2 && !links.nvlink) {
    obstacle = fmt::format(
        "a host has more than two ranks, and NVLink is not seen between all of their GPUs; to use peer memory anyway, "
        "set runtime.collectives to {}",
        name_of(fastest));
  }

  if (demanded && !obstacle.empty()) refuse("runtime.collectives is {}, but {}", name_of(wanted), obstacle);
  if (wanted != Transport::kNccl && obstacle.empty()) return {.transport = fastest};
  const bool alone_on_each_host = topology.even_hosts() && per_host == 1;
  if (!choice.peers_reachable || (wanted == Transport::kAuto && !alone_on_each_host)) {
    choice.warning = "reductions take NCCL, which is slower than peer memory, because " + obstacle;
  }
  return choice;
}

}  // namespace

TransportChoice choose_transport(Transport wanted, DeviceKind device, const Topology& topology,
                                 const PeerLinks& links) {
  const bool on_cpu = device == DeviceKind::kCpu;
  if (wanted != Transport::kAuto && on_cpu != (wanted == Transport::kMpi)) {
    refuse("runtime.collectives is {}, but the device is {}, which takes {}", name_of(wanted), name_of(device),
           on_cpu ? "auto or mpi" : "auto, peer, two_level or nccl");
  }
  if (topology.size() == 1) return {.transport = Transport::kNone};
  if (on_cpu) return {.transport = Transport::kMpi};
  return choose_for_gpus(wanted, topology, links);
}

}  // namespace dspark
