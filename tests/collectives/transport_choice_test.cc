#include "collectives/transport_choice.h"

#include "tests/support/refusal.h"

namespace dspark::test {
namespace {

using testing::HasSubstr;

/// One letter per rank: its host. Each rank has a GPU of its own.
Topology on_hosts(std::string_view hosts) {
  std::vector<Placement> ranks;
  for (const char host : hosts) ranks.push_back({.host = {host}, .gpu_uuid = std::to_string(ranks.size())});
  return Topology(ranks);
}

TransportChoice choose(Transport wanted, std::string_view hosts, const std::string& failure = "",
                       PeerLinks links = {}) {
  links.try_out = [&] { return failure; };
  return choose_transport(wanted, DeviceKind::kCuda, on_hosts(hosts), links);
}

TEST(TransportChoice, TakesTheFastestThatTheLayoutAllowsWithoutWarning) {
  for (const auto& [hosts, transport] : {std::pair{"a", Transport::kNone},
                                         {"aaa", Transport::kPeer},
                                         {"abab", Transport::kTwoLevel},
                                         {"abc", Transport::kNccl}}) {
    EXPECT_EQ(choose(Transport::kAuto, hosts).transport, transport) << hosts;
    EXPECT_EQ(choose(Transport::kAuto, hosts).warning, "") << hosts;
  }
}

TEST(TransportChoice, WarnsWithTheFixWhenTheLayoutCostsPeerMemory) {
  EXPECT_EQ(choose(Transport::kAuto, "aab").transport, Transport::kNccl);
  EXPECT_THAT(choose(Transport::kAuto, "aab").warning, HasSubstr("start equally many on each"));
  EXPECT_THAT(choose(Transport::kAuto, "aaaaaaaaa").warning, HasSubstr("start 2 to 8 on each"));
}

TEST(TransportChoice, FallsBackToNcclWithoutPeerAccessWhenPeersDoNotWork) {
  for (const Transport wanted : {Transport::kAuto, Transport::kNccl}) {
    const TransportChoice choice = choose(wanted, "aa", "rank 1 cannot map");
    EXPECT_EQ(choice.transport, Transport::kNccl);
    EXPECT_FALSE(choice.peers_reachable);
    EXPECT_THAT(choice.warning, HasSubstr("rank 1 cannot map"));
  }
}

TEST(TransportChoice, TakesPeerMemoryOverPcieForTwoRanksOrWhenTold) {
  const PeerLinks pcie{.nvlink = false};
  EXPECT_EQ(choose(Transport::kAuto, "aa", "", pcie).transport, Transport::kPeer);
  EXPECT_EQ(choose(Transport::kAuto, "aabb", "", pcie).transport, Transport::kTwoLevel);
  EXPECT_EQ(choose(Transport::kPeer, "aaaa", "", pcie).transport, Transport::kPeer);
  for (const char* hosts : {"aaa", "aaabbb"}) {
    const TransportChoice choice = choose(Transport::kAuto, hosts, "", pcie);
    EXPECT_EQ(choice.transport, Transport::kNccl);
    EXPECT_TRUE(choice.peers_reachable);
    EXPECT_THAT(choice.warning, HasSubstr("NVLink"));
  }
}

TEST(TransportChoice, TouchesNoPeerWhenTheUserHasTurnedPeerAccessOff) {
  for (const Transport wanted : {Transport::kAuto, Transport::kNccl}) {
    // Calling the empty `try_out` would throw.
    EXPECT_EQ(choose_transport(wanted, DeviceKind::kCuda, on_hosts("aa"), {.disabled = true}).transport,
              Transport::kNccl);
  }
  EXPECT_EQ(choose(Transport::kPeer, "aa", "", {.disabled = true}).transport, Transport::kPeer);
}

TEST(TransportChoice, FollowsTheSettingOrRefusesIt) {
  EXPECT_EQ(choose(Transport::kNccl, "aabb").transport, Transport::kNccl);
  EXPECT_EQ(choose(Transport::kNccl, "aabb").warning, "");
  EXPECT_THAT([] { choose(Transport::kPeer, "aabb"); }, refuses_with("peer", "several hosts"));
  EXPECT_THAT([] { choose(Transport::kTwoLevel, "aa"); }, refuses_with("two_level", "one host"));
  EXPECT_THAT([] { choose(Transport::kPeer, "aa", "no mapping"); }, refuses_with("no mapping"));
  EXPECT_THAT([] { choose(Transport::kMpi, "aa"); }, refuses_with("mpi", "the device is cuda"));
  EXPECT_THAT([] { choose_transport(Transport::kNccl, DeviceKind::kCpu, on_hosts("aa"), {}); },
              refuses_with("auto or mpi"));
}

TEST(Topology, TellsGpusApartByTheirIdsAndHostsByTheirNames) {
  const Topology topology({{"a", "", "x"}, {"b", "", "y"}, {"a", "", "x"}, {"b", "", "z"}});
  EXPECT_EQ(topology.host_mates(3), (std::vector{1, 3}));
  EXPECT_EQ(topology.local_rank(2), 1);
  EXPECT_EQ(topology.memory_sharers(0), 2);
  EXPECT_EQ(topology.memory_sharers(1), 1);
  EXPECT_TRUE(topology.shares_gpus());
  EXPECT_FALSE(on_hosts("aa").shares_gpus());
}

}  // namespace
}  // namespace dspark::test
