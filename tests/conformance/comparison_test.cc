#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <functional>

#include "tests/support/conformance.h"

namespace dspark::test {
namespace {

using nlohmann::json;

/// Whether results that are the expected ones, but for `change` to their rounds, pass.
bool passes(const std::function<void(json& rounds)>& change) {
  const ConformanceCase& files = ConformanceCase::named("mla-odd");
  const json& expected = files.expected().raw();
  json rounds = expected["rounds"];
  const json summary = {{"ranks", 1}, {"rounds", rounds.size()}, {"acceptance_length", expected["acceptance_length"]}};
  rounds[0]["final_hidden"] = expected["final_hidden"];
  change(rounds);

  const ScratchFolder output;
  std::string lines;
  for (const json& round : rounds) lines += round.dump() + '\n';
  output.write("rounds.jsonl", lines);
  output.write("summary.json", summary.dump());
  return static_cast<bool>(files.matches(output.path(), 1));
}

void shift(json& value, double by) { value = value.get<double>() + by; }

TEST(ConformanceComparison, AllowsRoundingAndAnyOrderOfRounds) {
  EXPECT_TRUE(passes([](json& rounds) { std::swap(rounds[0], rounds[9]); }));
  EXPECT_TRUE(passes([](json& rounds) { shift(rounds[9]["top_logits"][4][0], 0.29); }));
  EXPECT_TRUE(passes([](json& rounds) { rounds[9]["top_ids"][4][7] = 1008; }));
}

TEST(ConformanceComparison, NoticesEachKindOfDifference) {
  EXPECT_FALSE(passes([](json& rounds) { rounds[9]["drafts"][4] = 1008; }));
  EXPECT_FALSE(passes([](json& rounds) { rounds[9]["accepted"] = 6; }));
  EXPECT_FALSE(passes([](json& rounds) { shift(rounds[9]["confidence"][4], 0.031); }));
  EXPECT_FALSE(passes([](json& rounds) { shift(rounds[9]["top_logits"][4][7], -0.31); }));
  EXPECT_FALSE(passes([](json& rounds) { rounds[9]["top_ids"][4][0] = 1008; }));
  EXPECT_FALSE(passes([](json& rounds) { shift(rounds[0]["final_hidden"][4][199], 1.3); }));
  EXPECT_FALSE(passes([](json& rounds) { rounds.erase(9); }));
  EXPECT_FALSE(passes([](json& rounds) { rounds.push_back(json(rounds[9])); }));
}

}  // namespace
}  // namespace dspark::test
