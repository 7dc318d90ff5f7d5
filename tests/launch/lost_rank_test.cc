#include <gmock/gmock.h>

#include <csignal>

#include "base/error.h"
#include "base/host.h"
#include "collectives/platform.h"
#include "tests/launch/long_replay.h"
#include "tests/support/devices.h"

namespace dspark::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class LostRank : public testing::TestWithParam<Transport> {
 protected:
  void SetUp() override {
    if (on_gpu()) need_gpu();
  }

  static bool on_gpu() { return GetParam() != Transport::kMpi; }
  /// Processes take turns on a shared GPU, so it gets few ranks and few rounds.
  static int last_rank() { return on_gpu() ? 1 : 2; }

  /// Signals one rank of a running replay, and sees the job end in time, with no process left.
  Outcome lose(int rank, int signal) const {
    const Argv gpu_flags{"--set=runtime.device=cuda", fmt::format("--set=runtime.collectives={}", name_of(GetParam())),
                         "--set=runtime.max_batch=1", "--set=replay.prompt_tokens=74", "--set=runtime.timeout_s=5"};
    Process job(mpirun(last_rank() + 1, replay_.command(on_gpu() ? gpu_flags : Argv{})));
    if (const auto going = replay_.gets_going(job); !going) fail("{}", going.message());
    const Stopwatch since_loss;
    kill(replay_.pid_of(rank), signal);
    Outcome outcome = job.wait(LongReplay::kEndsWithin);
    EXPECT_TRUE(eventually([&] { return job.family().empty(); }, LongReplay::kEndsWithin - since_loss.elapsed()));
    return outcome;
  }

  static std::string name(int rank) { return fmt::format("rank {} ({})", rank, host_name()); }

  LongReplay replay_;
};

TEST_P(LostRank, AKilledRankIsNamedAndTheResultsAreSaved) {
  const Outcome outcome = lose(last_rank(), SIGKILL);
  EXPECT_THAT(outcome.status, testing::AnyOf(1, 128 + SIGKILL)) << "mpirun passes on the first end that it sees";
  EXPECT_THAT(outcome.err, HasSubstr("dspark: lost " + name(last_rank()) + ":"));
  EXPECT_TRUE(replay_.is_partial(""));
}

TEST_P(LostRank, AStoppedRankIsNamedAndTheResultsAreSaved) {
  const Outcome outcome = lose(last_rank(), SIGSTOP);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("dspark: no heartbeat from " + name(last_rank()) + " for"));
  EXPECT_THAT(outcome.err, HasSubstr("the process is stopped"));
  EXPECT_TRUE(replay_.is_partial(""));
}

INSTANTIATE_TEST_SUITE_P(, LostRank, testing::Values(Transport::kMpi, Transport::kPeer, Transport::kNccl),
                         [](const auto& test) {
                           return fmt::format("{}_{}", test.param == Transport::kMpi ? "cpu" : "cuda",
                                              name_of(test.param));
                         });

class LostRankZero : public LostRank {};

TEST_P(LostRankZero, IsNamedWhenKilled) {
  EXPECT_THAT(lose(0, SIGKILL).err, HasSubstr("dspark: lost " + name(0) + ":"));
}

TEST_P(LostRankZero, IsNamedWhenStoppedAndBlamesNobodyWhenWoken) {
  const Outcome outcome = lose(0, SIGSTOP);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("dspark: no heartbeat from " + name(0)), Not(HasSubstr("dspark: lost"))));
}

INSTANTIATE_TEST_SUITE_P(, LostRankZero, testing::Values(Transport::kMpi), [](const auto&) { return "cpu_mpi"; });

}  // namespace
}  // namespace dspark::test
