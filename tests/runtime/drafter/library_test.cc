// What the library owes to a process that it does not own.

#include <gmock/gmock.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>

#include "dspark/load.h"
#include "kernels/caller_gpu.h"
#include "kernels/devices.h"
#include "runtime/drafter/lockstep.h"
#include "tests/support/devices.h"
#include "tests/support/refusal.h"
#include "tests/support/tested_drafter.h"
#include "tests/support/thread_ranks.h"

namespace dspark::test {
namespace {

using testing::HasSubstr;

std::vector<std::string> environment() {
  std::vector<std::string> variables;
  for (char* const* variable = environ; *variable != nullptr; ++variable) variables.emplace_back(*variable);
  return variables;
}

class Library : public testing::Test {
 protected:
  std::unique_ptr<Drafter> load_with(std::map<std::string, std::string> settings) const {
    settings.insert({{"max_batch", "1"}, {"cache_tokens", "256"}});
    return load(saved.drafter(), {saved.target(), std::move(settings)});
  }

  /// Runs `calls` on two ranks, each of which has a drafter in lockstep.
  void on_two_ranks(const std::function<void(Drafter&, int rank)>& calls) const {
    DrafterOptions options = saved.options(DeviceKind::kCpu);
    options.prefill_rows = 16;
    run_as_ranks(2, [&](Communicator& world) {
      calls(*in_lockstep(std::make_unique<LocalDrafter>(options, world), world, options.prefill_rows), world.rank());
    });
  }

  TinyModel model;
  SavedModel saved{model};
};

TEST_F(Library, LogsToStandardErrorAndLeavesTheDefaultLoggerAlone) {
  const auto before = spdlog::default_logger();
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  load_with({{"device", "cpu"}});
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("ready in"));
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
  EXPECT_EQ(spdlog::default_logger(), before);
}

TEST_F(Library, LeavesSignalsAlone) {
  for (const int number : {SIGHUP, SIGILL}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << number;
  }
}

TEST_F(Library, RefusesAGpuThatIsNotThere) {
  EXPECT_THAT([&] { load_with({{"gpu", "999"}}); }, refuses_with("runtime.gpu is 999"));
  EXPECT_EQ(load_with({{"gpu", "999"}, {"device", "cpu"}})->gpu(), std::nullopt);
}

TEST_F(Library, TakesTheNamedGpuOrElseTheCallers_cuda) {
  need_gpu();
  if (IsSkipped() || HasFailure()) return;
  const Gpu last = survey_gpus().gpus.back();
  EXPECT_EQ(load_with({{"gpu", std::to_string(last.index)}})->gpu(), last.index);
  const std::unique_ptr<Device> callers = make_cuda_device(last, Seconds(30), KernelSet::kAuto);
  EXPECT_EQ(current_gpu(), last.index);
  EXPECT_EQ(load_with({})->gpu(), last.index);
  EXPECT_EQ(gpu_holding(callers->allocate(16, Memory::kDevice).get()), last.index);
  EXPECT_EQ(gpu_holding(&last), std::nullopt);
}

// Threads cannot map each other's memory, so they fall back to NCCL, for which the program would set three variables.
TEST_F(Library, AsksForNcclsVariablesInsteadOfSettingThem_cuda) {
  need_gpu();
  if (IsSkipped() || HasFailure()) return;
  DrafterOptions options = saved.options(DeviceKind::kCuda);
  options.gpu = survey_gpus().gpus.front().index;
  const std::vector<std::string> before = environment();
  run_as_ranks(2, [&](Communicator& world) {
    EXPECT_THAT([&] { return LocalDrafter(options, world).cache_tokens(); }, refuses_with("NCCL_HOSTID"));
  });
  EXPECT_EQ(environment(), before);
}

TEST_F(Library, RanksThatMakeTheSameCallsDraft) {
  const Prompt prompt(model, 40);
  on_two_ranks([&](Drafter& drafter, int rank) {
    // One rank's garbage collector is late.
    std::optional<Request> forgotten = open_with(drafter, Prompt(model, 3));
    if (rank == 0) forgotten.reset();
    EXPECT_TRUE(Judge(saved).accepts(draft_alone(drafter, prompt), prompt));
  });
}

TEST_F(Library, RanksThatMakeDifferentCallsAllFail) {
  const Prompt prompt(model, 10);
  const std::vector<std::function<void(Drafter&, int)>> mistakes{
      [&](Drafter& drafter, int rank) { propose_one(drafter, open_with(drafter, prompt), rank); },
      [&](Drafter& drafter, int rank) { propose_one(drafter, open_with(drafter, Prompt(model, 10, rank)), 0); },
      [&](Drafter& drafter, int rank) { propose_one(drafter, open_with(drafter, Prompt(model, 10 + rank)), 0); },
      // One rank's prompt takes a pass of its own.
      [&](Drafter& drafter, int rank) { propose_one(drafter, open_with(drafter, Prompt(model, 10 + 30 * rank)), 0); },
      [&](Drafter& drafter, int rank) { draft_alone(drafter, prompt, {1, static_cast<uint64_t>(rank)}); }};
  for (const auto& mistake : mistakes) {
    on_two_ranks([&](Drafter& drafter, int rank) {
      EXPECT_THAT([&] { mistake(drafter, rank); },
                  testing::ThrowsMessage<RunError>(HasSubstr("ranks 0 and 1 made different calls")));
    });
  }
}

}  // namespace
}  // namespace dspark::test
