// What the library owes to a process that it does not own.

#include <gmock/gmock.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>

#include "dspark/load.h"
#include "dspark/ranks.h"
#include "kernels/caller_gpu.h"
#include "kernels/devices.h"
#include "runtime/drafter/drafter_engine.h"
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
    DrafterSetup setup = saved.setup(DeviceKind::kCpu);
    setup.runtime.prefill_rows = 16;
    run_as_ranks(2, [&](Communicator& world) {
      LocalDrafter drafter(place_alone<DrafterSpec>(setup, world), /*lockstep=*/true);
      calls(drafter, world.rank());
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
  DrafterSetup setup = saved.setup(DeviceKind::kCuda);
  setup.runtime.gpu = survey_gpus().gpus.front().index;
  const std::vector<std::string> before = environment();
  run_as_ranks(2, [&](Communicator& world) {
    EXPECT_THAT([&] { return LocalDrafter(setup, world).cache_tokens(); }, refuses_with("NCCL_HOSTID"));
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

TEST_F(Library, RanksNeedOnlyTheCallersAllGather) {
  const Prompt prompt(model, 40);
  const std::vector<Draft> expected = on_ranks(3, saved.setup(DeviceKind::kCpu), [&](Drafter& drafter) {
    return std::vector{draft_alone(drafter, prompt, {.temperature = 1})};
  });
  run_as_ranks(3, [&](Communicator& world) {
    const auto all_gather = [&](std::span<const std::byte> mine, std::span<std::byte> all) {
      std::ranges::copy(world.gather_all(mine), all.begin());
    };
    const LoadOptions options{saved.target(), {{"device", "cpu"}, {"cache_tokens", "256"}}};
    const Draft draft =
        draft_alone(*load(saved.drafter(), options, Ranks{world.rank(), 3, all_gather}), prompt, {.temperature = 1});
    EXPECT_EQ(draft.tokens, expected[0].tokens);
    EXPECT_EQ(draft.distributions, expected[0].distributions);
    EXPECT_THAT([&] { load(saved.drafter(), options, Ranks{2 - world.rank(), 3, all_gather}); },
                refuses_with("rank 2 in the place of rank 0"));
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
