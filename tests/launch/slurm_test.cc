#include <gmock/gmock.h>

#include <csignal>
#include <fstream>

#include "tests/launch/long_replay.h"
#include "tests/launch/slurm_cluster.h"
#include "tests/support/conformance.h"

namespace dspark::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

const Argv kTwoByTwo{"--nodes=2", "--ntasks-per-node=2"};

class Slurm : public testing::Test {
 protected:
  void SetUp() override { need_slurm(); }

  /// Harms a running replay, and sees its ranks end in time, with the results saved.
  static Outcome end_of(
      const std::function<void(const SlurmCluster&, const std::string& job, const LongReplay&)>& harm) {
    const SlurmCluster slurm;
    const LongReplay replay;
    const std::string job = slurm.submit(kTwoByTwo, "dspark.sbatch", replay.command());
    if (!replay.saves_a_request([&] { return slurm.has_ended(job); })) return slurm.wait(job);
    harm(slurm, job, replay);
    EXPECT_TRUE(eventually([&] { return replay.has_no_ranks(); }, LongReplay::kEndsWithin));
    EXPECT_TRUE(replay.is_partial(""));
    return slurm.wait(job);
  }
};

TEST_F(Slurm, TheShippedScriptConformsAndShowsEachRankEveryGpu) {
  const SlurmCluster slurm;
  const ConformanceCase& small = ConformanceCase::named("mla-small");
  const ScratchFolder output;
  const Argv show_gpus{"sh", "-c", R"(echo "rank $PMIX_RANK sees $CUDA_VISIBLE_DEVICES." && exec "$0" "$@")",
                       dspark_program()};
  const Argv replay = show_gpus + small.replay_arguments(output.path()) + Argv{"--set=runtime.device=cpu"};
  const Outcome outcome = slurm.wait(slurm.submit({}, "dspark.sbatch", replay));
  ASSERT_EQ(outcome.status, 0) << outcome;
  EXPECT_TRUE(small.matches(output.path(), 8));
  EXPECT_THAT(outcome.out, HasSubstr("rank 5 sees 0,1,2,3,4,5,6,7."));
}

TEST_F(Slurm, TheScalingScriptJoinsItsRunsInOneTable) {
  const SlurmCluster slurm;
  const ScratchFolder output;
  const Argv bench{dspark_program(),
                   ConformanceCase::named("mla-small").experiment(),
                   output.path(),
                   "--set=runtime.device=cpu",
                   "--set=bench.batch=[1]",
                   "--set=bench.context=[64]",
                   "--set=bench.repeats=3",
                   "--set=bench.prefill_tokens=0",
                   "--set=bench.collective_rows=[7]"};
  const Outcome outcome = slurm.wait(slurm.submit({"--ntasks-per-node=2"}, "scaling.sbatch", bench));
  ASSERT_EQ(outcome.status, 0) << outcome;

  std::vector<int64_t> ranks;
  for (const JsonValue& row : JsonValue::read(output / "bench.json")["rows"].elements()) {
    ranks.push_back(row["ranks"].integer(1));
  }
  EXPECT_THAT(ranks, testing::ElementsAre(1, 2, 4));
  EXPECT_THAT(outcome.out,
              ContainsRegex("speed-up\n +1 +64 +1  none [^\n]* 1.00\n +1 +64 +2  mpi [^\n]*\n +1 +64 +4  mpi "));
}

TEST_F(Slurm, TheServingScriptTellsItsClientsWhereItIsAndDrains) {
  const SlurmCluster slurm;
  const ScratchFolder folder;
  const std::filesystem::path file = folder / "address";
  const Argv serve{dspark_program(), ConformanceCase::named("mla-small").experiment(), file,
                   "--set=runtime.device=cpu"};
  const std::string job = slurm.submit({}, "serve.sbatch", serve);
  ASSERT_TRUE(eventually([&] { return exists(file) || slurm.has_ended(job); }) && exists(file)) << slurm.wait(job);
  std::string address;
  std::ifstream(file) >> address;
  ASSERT_THAT(address, testing::StartsWith(TwoHosts::kNames[0]));
  address.replace(0, address.find(':'), TwoHosts::kAddresses[0]);  // These hosts have no name service.
  const Outcome client = slurm.run({dspark_program().replace_filename("dspark_scripted_client"), address, "1", "3"});
  EXPECT_EQ(std::ranges::count(client.out, '\n'), 3) << client;

  slurm.run({"scancel", "--signal=USR1", job});
  EXPECT_EQ(slurm.wait(job).status, 0);
  EXPECT_FALSE(exists(file));
}

TEST_F(Slurm, TheTimeLimitsWarningLeavesPartialResults) {
  const Outcome outcome = end_of([](const SlurmCluster& slurm, const std::string& job, const LongReplay& /*replay*/) {
    slurm.run({"scancel", "--signal=USR1", job});
  });
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("interrupted by SIGUSR1"));
}

TEST_F(Slurm, AKilledRankIsNamed) {
  const Outcome outcome = end_of([](const SlurmCluster& /*slurm*/, const std::string& /*job*/,
                                    const LongReplay& replay) { kill(replay.pid_of(3), SIGKILL); });
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("dspark: lost rank 3 (node-b)"));
}

TEST_F(Slurm, AStoppedRankIsNamed) {
  const Outcome outcome = end_of([](const SlurmCluster& /*slurm*/, const std::string& /*job*/,
                                    const LongReplay& replay) { kill(replay.pid_of(3), SIGSTOP); });
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("dspark: no heartbeat from rank 3 (node-b)"));
}

}  // namespace
}  // namespace dspark::test
