#include <gmock/gmock.h>

#include "tests/support/process.h"

namespace dspark::test {
namespace {

TEST(Examples, PlanAsShipped) {
  for (const auto& [file, ranks] : {std::pair{"serve.yaml", "2"}, std::pair{"one-host.yaml", "8"},
                                    std::pair{"two-hosts.yaml", "16"}, std::pair{"kimi-k3-generate.yaml", "16"}}) {
    const Outcome plan = run({dspark_program(), "plan", source_dir() / "configs" / file, "--ranks", ranks});
    EXPECT_EQ(plan.status, 0) << file << ": " << plan;
  }
}

/// Whole, the models take 10 GB or far more. One rank's share of the same shapes fits any machine.
Argv small_share() {
  return {"--set=runtime.device=cpu", "--set=bench.one_rank_of=32", "--set=bench.batch=1",
          "--set=bench.context=64",   "--set=bench.repeats=1",      "--set=bench.prefill_tokens=0"};
}

TEST(Examples, BenchAShareOnTheCpu) {
  for (const auto& [file, setting] : {std::pair{"bench.yaml", "drafter.weights=bf16"},
                                      {"one-host.yaml", "drafter.random_weights=true"},
                                      {"two-hosts.yaml", "drafter.random_weights=true"},
                                      {"kimi-k3-bench.yaml", "bench.layers=2"},
                                      {"qwen3-8b-bench.yaml", "bench.layers=2"}}) {
    const Outcome bench =
        run(Argv{dspark_program(), "bench", source_dir() / "configs" / file, "--set", setting} + small_share());
    EXPECT_EQ(bench.status, 0) << file << ": " << bench;
    EXPECT_THAT(bench.out, testing::HasSubstr("floor")) << file;
  }
}

TEST(Examples, EachDraftersShapesPlanOnAnyRanksAndBenchAShareOnTheCpu) {
  for (const char* folder :
       {"kimi-k3-dspark-radixark", "kimi-k3-dspark-redhat", "qwen3-4b-dflash", "qwen3-4b-dspark", "qwen3-8b-dspark"}) {
    const Argv experiment{source_dir() / "configs/bench.yaml",
                          "--set=drafter.path=" + (source_dir() / "configs" / folder).string()};
    for (const char* ranks : {"1", "3", "32"}) {
      const Outcome plan = run(Argv{dspark_program(), "plan", "--ranks", ranks} + experiment);
      EXPECT_EQ(plan.status, 0) << folder << ": " << plan;
    }
    const Outcome bench = run(Argv{dspark_program(), "bench"} + experiment + small_share());
    EXPECT_EQ(bench.status, 0) << folder << ": " << bench;
    EXPECT_THAT(bench.out, testing::HasSubstr("floor")) << folder;
  }
}

TEST(Examples, TheLaunchScriptsExplainThemselves) {
  for (const char* script : {"mpirun.sh", "srun.sh"}) {
    const std::filesystem::path path = source_dir() / "launch" / script;
    const Outcome without_dashes = run({path, "doctor"});
    EXPECT_EQ(without_dashes.status, 2);
    EXPECT_THAT(without_dashes.err, testing::StartsWith("usage: "));
    const Outcome unbuilt = run({path, "--", "doctor"}, {{"DSPARK", "/no/dspark"}});
    EXPECT_EQ(unbuilt.status, 2);
    EXPECT_THAT(unbuilt.err, testing::HasSubstr("there is no program /no/dspark"));
  }
}

}  // namespace
}  // namespace dspark::test
