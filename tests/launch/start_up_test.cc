#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "base/host.h"
#include "base/version.h"
#include "tests/support/conformance.h"
#include "tests/support/devices.h"
#include "tests/support/sanitizer.h"

namespace dspark::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

/// The lines of standard error that hold `part`.
std::vector<std::string> lines_with(const std::string& part, const Outcome& outcome) {
  std::vector<std::string> found;
  std::istringstream lines(outcome.err);
  for (std::string line; std::getline(lines, line);) {
    if (line.find(part) != std::string::npos) found.push_back(line);
  }
  return found;
}

/// Two ranks that run `first`, and a third that runs `last`. Debian 13's mpirun crashes on its own syntax for that.
Argv with_odd_last_rank(const Argv& first, const Argv& last) {
  const char* choose = R"(if ((OMPI_COMM_WORLD_RANK < 2)); then exec "${@:1:$0}"; else exec "${@:$0+1}"; fi)";
  return mpirun(3, Argv{"bash", "-c", choose, std::to_string(first.size())} + first + last);
}

template <class Matcher>
void expect_one_refusal(const Argv& job, const Matcher& message) {
  const Outcome outcome = run(job);
  EXPECT_EQ(outcome.status, 2) << outcome;
  EXPECT_THAT(lines_with("dspark: ", outcome), ElementsAre(message));
}

TEST(StartUp, OneRankPrintsTheVersion) {
  const Outcome outcome = run(mpirun(3, {dspark_program(), "--version"}));
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_EQ(outcome.out, fmt::format("dspark {}\n", version()));
}

TEST(StartUp, ABadCommandLineGetsOneMessage) {
  expect_one_refusal({dspark_program(), "doctor", "--no-such-flag"}, HasSubstr("--no-such-flag"));
  expect_one_refusal(mpirun(3, {dspark_program(), "doctor", "--no-such-flag"}), HasSubstr("--no-such-flag"));
}

TEST(StartUp, AFileThatOneRankLacksGetsOneMessage) {
  const ScratchFolder folder;
  const Argv doctor{dspark_program(), "doctor"};
  expect_one_refusal(with_odd_last_rank(doctor + Argv{folder.write("here.yaml", "sampling: {seed: 1}")},
                                        doctor + Argv{folder / "gone.yaml"}),
                     AllOf(HasSubstr("rank 2"), HasSubstr("gone.yaml")));
}

TEST(StartUp, RanksWithAnotherExperimentAreRefused) {
  const Argv doctor{dspark_program(), "doctor"};
  expect_one_refusal(with_odd_last_rank(doctor, doctor + Argv{"--set=sampling.seed=5"}),
                     HasSubstr(fmt::format("sampling.seed is 5 on rank 2 ({}), but 0 on rank 0", host_name())));
}

TEST(StartUp, RanksWithAnotherCommandAreRefused) {
  expect_one_refusal(with_odd_last_rank({dspark_program(), "doctor"}, {dspark_program(), "--help"}),
                     AllOf(HasSubstr("the command is"), HasSubstr("on rank 2")));
}

TEST(StartUp, SlurmTasksWithoutPmiAreRefused) {
  expect_one_refusal({"env", "SLURM_STEP_NUM_TASKS=4", dspark_program(), "doctor"}, HasSubstr("--mpi=pmix"));
}

TEST(StartUp, ProcessesOfAnotherMpisLauncherAreRefused) {
  // What MPICH's mpiexec -n 2 gives its first process. Open MPI then starts as a world of one.
  expect_one_refusal({"env", kIgnoreLeaks, "PMI_RANK=0", "PMI_SIZE=2", dspark_program(), "doctor"},
                     HasSubstr("started 2 processes (PMI_SIZE), but MPI sees 1"));
}

TEST(StartUp, MpirunInsideASlurmStepHasItsOwnSize) {
  const Outcome outcome = run(mpirun(2, {"env", "SLURM_STEP_NUM_TASKS=4", dspark_program(), "--version"}));
  EXPECT_EQ(outcome.status, 0) << outcome;
}

TEST(StartUp, TheMpirunScriptForwardsCachesAndGpusButNoToken) {
  const ScratchFolder folder;
  std::filesystem::permissions(folder.write("mpirun", "#!/bin/sh\necho \"$@\"; env"),
                               std::filesystem::perms::owner_all);
  const Outcome outcome =
      run({source_dir() / "launch/mpirun.sh", "--", "doctor"}, {{"PATH", folder.path().string() + ":/usr/bin:/bin"},
                                                                {"DSPARK", dspark_program()},
                                                                {"HF_HOME", "/cache"},
                                                                {"HF_TOKEN", "none"},
                                                                {"CUDA_VISIBLE_DEVICES", "1"}});
  EXPECT_THAT(outcome.out,
              AllOf(HasSubstr("-x HF_HOME"), HasSubstr("-x CUDA_VISIBLE_DEVICES"),
                    testing::Not(HasSubstr("-x HF_TOKEN")), HasSubstr("PRTE_MCA_hwloc_default_binding_policy=none"),
                    HasSubstr("PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe")));
}

TEST(StartUp, RanksTryPeerMemoryUnlessNcclsPeerAccessIsOff_cuda) {
  need_gpu();
  if (IsSkipped() || HasFailure()) return;
  for (const auto& [disabled, transport] : {std::pair{"0", "Transport: peer"}, {"1", "Transport: nccl"}}) {
    const Outcome outcome =
        run(mpirun(3, {dspark_program(), "doctor", "--set=runtime.gpu=0"}), {{"NCCL_P2P_DISABLE", disabled}});
    EXPECT_THAT(outcome.out, HasSubstr(transport)) << outcome;
  }
}

TEST(StartUp, ARankThatNeverStartsMpiEndsTheJob) {
  Process job(with_odd_last_rank({dspark_program(), "doctor", "--set=runtime.timeout_s=1"}, {"sleep", "600"}));
  const Outcome outcome = job.wait(Seconds{1 + 10});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("dspark: MPI did not start"));
}

TEST(StartUp, ARankOutOfMemoryIsNamed) {
  if (kAddressSanitizer) GTEST_SKIP() << "AddressSanitizer cannot start under a memory limit";
  const ScratchFolder output;
  const Argv replay = Argv{dspark_program()} + ConformanceCase::named("mla-small").replay_arguments(output.path()) +
                      Argv{"--set=runtime.device=cpu", "--set=runtime.cache_tokens=1000000"};
  const Outcome outcome =
      run(with_odd_last_rank(replay, Argv{"prlimit", "--data=1500000000"} + replay), {{"OMP_NUM_THREADS", "1"}});
  EXPECT_EQ(outcome.status, 1) << outcome;
  EXPECT_THAT(lines_with("memory", outcome), ElementsAre(HasSubstr(fmt::format("rank 2 ({})", host_name()))))
      << outcome;
}

TEST(StartUp, ARankThatLoadsSlowlyIsWaitedFor) {
  // Each rank finds the weights in its own working folder, and a lease holds up whoever opens the last rank's copy.
  const ConformanceCase& small = ConformanceCase::named("mla-small");
  const ScratchFolder folder;
  for (const char* name : {"drafter", "slow"}) std::filesystem::create_directory(folder / name);
  std::filesystem::copy(small.folder() / "drafter/config.json", folder / "drafter");
  std::filesystem::create_symlink("/proc/self/cwd/model.safetensors", folder / "drafter/model.safetensors");
  std::filesystem::copy(small.folder() / "drafter/model.safetensors", folder / "slow");
  const int held = open((folder / "slow/model.safetensors").c_str(), O_RDONLY | O_CLOEXEC);
  fcntl(held, F_SETSIG, SIGURG);  // In place of SIGIO, which would end this process.
  if (fcntl(held, F_SETLEASE, F_WRLCK) != 0) GTEST_SKIP() << "no file leases here: " << std::strerror(errno);

  constexpr Seconds kTimeout{2};
  const Argv replay = Argv{dspark_program()} + small.replay_arguments(folder / "results") +
                      Argv{"--set=runtime.device=cpu", "--set=drafter.path=" + (folder / "drafter").string(),
                           fmt::format("--set=runtime.timeout_s={}", kTimeout.count())};
  Process job(with_odd_last_rank(Argv{"env", "-C", small.folder() / "drafter"} + replay,
                                 Argv{"env", "-C", folder / "slow"} + replay));
  ASSERT_TRUE(eventually([&] { return fcntl(held, F_GETLEASE) != F_WRLCK || !job.running(); }));
  std::this_thread::sleep_for(3 * kTimeout);
  EXPECT_TRUE(job.running());
  close(held);

  const Outcome outcome = job.wait();
  ASSERT_EQ(outcome.status, 0) << outcome;
  EXPECT_TRUE(small.matches(folder / "results", 3));
}

}  // namespace
}  // namespace dspark::test
