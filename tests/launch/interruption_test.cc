#include <gmock/gmock.h>
#include <mpi.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "tests/launch/long_replay.h"

namespace dspark::test {
namespace {

using testing::HasSubstr;

class Interruption : public testing::TestWithParam<int> {
 protected:
  /// Signals the command, or else one of its ranks.
  void interrupt(const Argv& command, const std::string& reason, std::optional<int> rank = {}) const {
    Process job(command);
    ASSERT_TRUE(replay_.gets_going(job));
    kill(rank ? replay_.pid_of(*rank) : job.pid(), GetParam());
    const Outcome outcome = job.wait(LongReplay::kEndsWithin);
    EXPECT_EQ(outcome.status, 1) << outcome;
    // Once it is told to end, Open MPI 5's launcher stops passing on what the ranks print.
    const bool launcher_is_ending = !rank && command != replay_.command() && GetParam() != SIGUSR1;
    if (OMPI_MAJOR_VERSION < 5 || !launcher_is_ending) {
      EXPECT_THAT(outcome.err, HasSubstr(reason));
    }
    EXPECT_TRUE(replay_.is_partial(reason));
    EXPECT_TRUE(eventually([&] { return job.family().empty(); }, LongReplay::kEndsWithin));
  }

  static std::string by_signal() { return fmt::format("interrupted by SIG{}", sigabbrev_np(GetParam())); }

  LongReplay replay_;
};

TEST_P(Interruption, OfALoneProcessLeavesPartialResults) { interrupt(replay_.command(), by_signal()); }

TEST_P(Interruption, OfMpirunLeavesPartialResults) {
  // mpirun passes SIGINT on as SIGTERM.
  interrupt(mpirun(3, replay_.command()), GetParam() == SIGINT ? "interrupted by SIGTERM" : by_signal());
}

TEST_P(Interruption, OfAnotherRankThanZeroLeavesPartialResults) {
  interrupt(mpirun(2, replay_.command()), by_signal(), 1);
}

INSTANTIATE_TEST_SUITE_P(, Interruption, testing::Values(SIGTERM, SIGINT, SIGUSR1),
                         [](const auto& test) { return sigabbrev_np(test.param); });

/// Each round's request, position and drafts.
std::multiset<std::string> rounds_in(const std::filesystem::path& output) {
  std::multiset<std::string> rounds;
  std::ifstream lines(output / "rounds.jsonl");
  for (std::string line; std::getline(lines, line);) {
    const JsonValue round = JsonValue::parse(line, "rounds.jsonl");
    rounds.insert(fmt::format("{} {} {}", round["request"].text(), round["position"].integer(0),
                              testing::PrintToString(round["drafts"].integers(0))));
  }
  return rounds;
}

TEST(Resume, AfterSigkillGivesTheRoundsOfAnUnbrokenRun) {
  constexpr int kCaptures = 16;
  const Argv small_batches{"--set=runtime.max_batch=2"};
  const LongReplay unbroken(kCaptures);
  ASSERT_EQ(run(mpirun(2, unbroken.command(small_batches))).status, 0);

  const LongReplay broken(kCaptures);
  {
    Process job(mpirun(2, broken.command(small_batches)));
    ASSERT_TRUE(broken.gets_going(job));
    for (const int rank : {0, 1}) kill(broken.pid_of(rank), SIGKILL);
    job.wait();
  }
  ASSERT_TRUE(JsonValue::read(broken.output() / "summary.json")["partial"].boolean());
  ASSERT_LT(rounds_in(broken.output()).size(), rounds_in(unbroken.output()).size());

  const Outcome resumed = run(mpirun(2, broken.command(small_batches + Argv{"--resume"})));
  ASSERT_EQ(resumed.status, 0) << resumed;
  EXPECT_EQ(rounds_in(broken.output()), rounds_in(unbroken.output()));
  const JsonValue summary = JsonValue::read(broken.output() / "summary.json");
  EXPECT_FALSE(summary["partial"].boolean());
  EXPECT_EQ(summary["rounds"].integer(0), rounds_in(unbroken.output()).size());
}

}  // namespace
}  // namespace dspark::test
