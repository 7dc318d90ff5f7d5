#include "tests/support/target_conformance.h"

#include <fmt/core.h>

#include <algorithm>

#include "tests/support/tiny_target.h"

namespace dspark::test {
namespace {

struct TargetRun {
  std::string name;
  DeviceKind device;
  int ranks;
  int drafts;
  std::string taps;
  std::string forget_gate = "low_rank";
};

std::vector<TargetRun> target_runs() {
  std::vector<TargetRun> all;
  for (const char* name : {"kimi-linear-small", "k3-small"}) {
    for (const DeviceKind device : {DeviceKind::kCpu, DeviceKind::kCuda}) {
      for (const int ranks : {1, 2, 4}) {
        all.push_back({name, device, ranks, 7, "prefix"});
        all.push_back({name, device, ranks, 0, "attn_res"});
      }
      all.push_back({name, device, 3, 7, "attn_res", "composed"});
    }
  }
  for (const char* name : {"qwen3-small", "llama-small"}) {
    for (const DeviceKind device : {DeviceKind::kCpu, DeviceKind::kCuda}) {
      for (const int ranks : {1, 2, 3}) all.push_back({name, device, ranks, 7, "prefix"});
      all.push_back({name, device, 1, 0, "prefix"});
    }
  }
  return all;
}

/// Such as k3_small_cpu_np4_drafts7.
std::string run_name(const testing::TestParamInfo<TargetRun>& test) {
  const TargetRun& run = test.param;
  std::string name = fmt::format("{}_{}_np{}_drafts{}", run.name, name_of(run.device), run.ranks, run.drafts);
  std::ranges::replace(name, '-', '_');
  return name;
}

class TargetConformance : public testing::TestWithParam<TargetRun> {
 protected:
  void SetUp() override {
    if (GetParam().device == DeviceKind::kCuda) need_gpu();
  }
};

TEST_P(TargetConformance, Generate) {
  const auto& [name, device, ranks, drafts, taps, forget_gate] = GetParam();
  const ConformanceCase& files = ConformanceCase::named(name);
  const ScratchFolder output;
  const Argv choices = {fmt::format("--set=runtime.device={}", name_of(device)),
                        fmt::format("--set=drafter.tokens={}", drafts), "--set=target.taps=" + taps,
                        "--set=target.forget_gate=" + forget_gate};

  const Outcome outcome =
      run(mpirun(ranks, Argv{dspark_program()} + generate_arguments(files, output.path()) + choices));
  ASSERT_EQ(outcome.status, 0) << outcome;
  EXPECT_TRUE(generated_as_expected(files, output.path(), ranks));
  const JsonValue summary = JsonValue::read(output / "summary.json");
  EXPECT_EQ(summary["device"].text(), name_of(device));
  if (drafts == 0) {
    EXPECT_EQ(summary["rounds"].integer(0), 0);
  } else {
    // Some drafts are accepted and some are not, so there is something to roll back.
    EXPECT_NO_THROW(summary["acceptance_length"].number(1.1, 7));
  }
}

INSTANTIATE_TEST_SUITE_P(, TargetConformance, testing::ValuesIn(target_runs()), run_name);

TEST(TargetComparison, NoticesASubtlyWrongModel) {
  const ConformanceCase& files = ConformanceCase::named("k3-small");
  const ScratchFolder output;
  const Outcome outcome = run(Argv{dspark_program()} + generate_arguments(files, output.path()) +
                              Argv{"--set=runtime.device=cpu", "--set=drafter.tokens=0", "--set=target.weights=fp8"});
  ASSERT_EQ(outcome.status, 0) << outcome;
  EXPECT_FALSE(generated_as_expected(files, output.path(), 1));
}

}  // namespace
}  // namespace dspark::test
