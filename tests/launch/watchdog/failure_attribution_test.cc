#include "launch/watchdog/failure_attribution.h"

#include <gmock/gmock.h>

namespace dspark {
namespace {

using testing::StartsWith;

constexpr Seconds kTimeout{30};

std::vector<RankState> four_ranks() { return {{.name = "r0"}, {.name = "r1"}, {.name = "r2"}, {.name = "r3"}}; }

void fails(RankState& rank, Seconds ago, const Ending& ending = {.reason = "timed out"}) {
  rank.failure = ending;
  rank.failure_age = ago;
}

TEST(FailureAttribution, SilenceCountsOnlyFromTheTimeout) {
  auto ranks = four_ranks();
  ranks[2].silence = kTimeout - Seconds{0.05};
  EXPECT_FALSE(blame_lost_ranks(ranks, kTimeout));
  EXPECT_FALSE(weigh_reports(ranks));
  ranks[3].silence = kTimeout;
  EXPECT_THAT(blame_lost_ranks(ranks, kTimeout).value().reason, StartsWith("no heartbeat from r2 and r3 for 30 s"));
}

TEST(FailureAttribution, ATinyTimeoutDoesNotTurnOneMissedHeartbeatIntoAFailure) {
  auto ranks = four_ranks();
  ranks[1].silence = Seconds{0.3};
  EXPECT_FALSE(blame_lost_ranks(ranks, Seconds{0.1}));
}

TEST(FailureAttribution, ARankThatTimesOutIsTheVictimOfASilentOne) {
  auto ranks = four_ranks();
  fails(ranks[1], Seconds{1});
  ranks[3].silence = kShortestSilence;
  EXPECT_THAT(blame_lost_ranks(ranks, kTimeout).value().reason, StartsWith("no heartbeat from r3 for"));
}

TEST(FailureAttribution, AFailureWaitsForTheRollCallAndKeepsItsStatus) {
  auto ranks = four_ranks();
  fails(ranks[2], Seconds{0.1}, {kExitBadInput, "bad file"});
  EXPECT_FALSE(weigh_reports(ranks));
  ranks[2].failure_age = kRollCall;
  EXPECT_THAT(weigh_reports(ranks).value(), testing::FieldsAre(kExitBadInput, "r2: bad file"));
}

TEST(FailureAttribution, ASignalCutsTheRollCallShort) {
  auto ranks = four_ranks();
  fails(ranks[2], Seconds{0.1});
  ranks[0].signal = Ending{.reason = "interrupted"};
  EXPECT_EQ(weigh_reports(ranks).value().reason, "r2: timed out");
}

TEST(FailureAttribution, WhenMostRanksTimeOutTheOneThatDidNotIsNamed) {
  auto ranks = four_ranks();
  fails(ranks[0], Seconds{1});
  fails(ranks[1], kRollCall);
  fails(ranks[3], Seconds{1});
  EXPECT_EQ(weigh_reports(ranks).value().reason, "r1: timed out; alive but not answering: r2");
}

}  // namespace
}  // namespace dspark
