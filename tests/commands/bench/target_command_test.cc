#include <nlohmann/json.hpp>

#include <algorithm>

#include "tests/commands/command_fixture.h"
#include "tests/support/tiny_target.h"

namespace dspark::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

class TargetBenchCommand : public CommandFixture {
 protected:
  TargetBenchCommand()
      : CommandFixture("bench", {"--set=bench.model=target", "--set=bench.batch=[1, 2]", "--set=bench.context=40",
                                 "--set=bench.repeats=2", "--set=bench.prefill_tokens=50",
                                 "--set=runtime.prefill_rows=32", "--set=drafter.tokens=7"}) {}

  static Argv k3_small() {
    const std::filesystem::path& files = ConformanceCase::named("k3-small").folder();
    return {"--set=drafter.path=" + (files / "drafter").string(), "--set=target.path=" + (files / "target").string()};
  }

  static json operation(const json& row, const char* name) {
    const json& profile = row.at("profile");
    const auto found = std::ranges::find_if(profile, [&](const json& op) { return op.at("operation") == name; });
    return found != profile.end() ? *found : json();
  }
};

TEST_F(TargetBenchCommand, TimesPassesAndEveryFormOfAKdaLayerOnTwoRanks) {
  const json bench = result(k3_small() + Argv{"--set=runtime.batch_invariant=true"}, 2).raw();
  ASSERT_EQ(bench["rows"].size(), 2);
  for (const json& row : bench["rows"]) {
    EXPECT_EQ(row["weights"], "stored");
    for (const char* key : {"step_ms", "call_ms", "floor_ms"}) EXPECT_GT(row.at(key), 0) << key;
  }
  EXPECT_GT(bench["prefill"]["floor_ms"], 0);

  std::vector<std::string> variants;
  for (const json& row : bench["kda_layer"]) {
    variants.push_back(json{row["rows"], row["form"], row["forget_gate"], row["overlap_gates"]}.dump());
  }
  EXPECT_THAT(variants,
              testing::ElementsAre(R"([8,"tentative","low_rank",false])", R"([8,"tentative","low_rank",true])",
                                   R"([8,"tentative","composed",false])", R"([8,"tentative","composed",true])",
                                   testing::StartsWith(R"([32,"recurrent")"), testing::StartsWith(R"([32,"chunked")")));
}

// One layer, since a profile's reductions grow with the square of a pass's length, and each may cost a time slice.
TEST_F(TargetBenchCommand, ProfilesAPassWithItsReductions) {
  const Argv flags{"--profile", "--set=target.random_weights=true", "--set=bench.layers=1", "--set=bench.batch=1",
                   "--set=bench.prefill_tokens=0"};
  const json row = result(k3_small() + flags, 2).raw().at("rows").at(0);
  EXPECT_EQ(operation(row, "fold_records").at("calls"), 1);
  EXPECT_EQ(operation(row, "sum").at("calls"), operation(row, "mix_residuals").at("calls"));
}

TEST_F(TargetBenchCommand, CountsEachWeightOnceAndOnlyTheExpertsThatWereChosen) {
  const SavedTarget saved{TinyTarget(R"("hidden_size": 48, "num_experts": 16, "num_experts_per_token": 3,
                                        "moe_intermediate_size": 24, "routed_expert_hidden_size": 32)")};
  const json bench = result({"--profile", "--set=target.path=" + saved.path().string(),
                             "--set=drafter.path=", "--set=drafter.tokens=0", "--set=target.random_weights=true",
                             "--set=bench.layers=2", "--set=bench.batch=1"})
                         .raw();
  // One token, in the one layer of the two that has experts.
  EXPECT_EQ(operation(bench["rows"][0], "experts_down")["bytes"], 3 * 32 * 24 * 2);
  // Five full projections of 5 heads of 16, the forget gate's factors, and beta's rows padded to 8.
  EXPECT_EQ(bench["kda_layer"][0]["bytes"], 2 * (5 * 80 * 48 + 16 * (48 + 80) + 8 * 48));
}

TEST_F(TargetBenchCommand, RefusesWhatItCannotTime) {
  EXPECT_THAT(refusal({"--set=target.path="}), HasSubstr("needs target.path"));
  EXPECT_THAT(refusal(k3_small() + Argv{"--set=bench.layers=2"}), HasSubstr("needs target.random_weights"));
  EXPECT_THAT(refusal(k3_small() + Argv{"--set=bench.layers=6", "--set=target.random_weights=true"}),
              HasSubstr("the target has 5"));
  EXPECT_THAT(refusal(k3_small() + Argv{"--set=bench.context=7"}), HasSubstr("a pass's own rows"));
  EXPECT_THAT(refusal(k3_small() + Argv{"--set=runtime.cache_tokens=64"}), HasSubstr("the sweep needs"));
}

}  // namespace
}  // namespace dspark::test
