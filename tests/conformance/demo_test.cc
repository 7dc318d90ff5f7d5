#include <fmt/core.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <set>

#include "tests/support/devices.h"
#include "tests/support/target_conformance.h"

namespace dspark::test {
namespace {

using nlohmann::json;

constexpr int kDrafts = 7;

/// Runs demo/experiment.yaml. Its models are trained, so their drafts fail at every position, as noise's do not.
class Demo : public OnEachDevice {
 protected:
  /// The results go to the folder `name`.
  void succeed(const char* command, const char* name, const Argv& flags = {}, int ranks = 2) const {
    const Argv demo{dspark_program(),
                    command,
                    source_dir() / "demo/experiment.yaml",
                    "--output",
                    folder / name,
                    fmt::format("--set=runtime.device={}", name_of(GetParam())),
                    "--set=runtime.batch_invariant=true",
                    "--set=generate.compare_plain=false"};
    const Outcome outcome = run(mpirun(ranks, demo + flags));
    ASSERT_EQ(outcome.status, 0) << outcome;
  }

  /// Each request's line of outputs.jsonl.
  std::map<std::string, json> outputs(const char* name) const {
    std::map<std::string, json> by_request;
    for (const json& line : read_json_lines(folder / name / "outputs.jsonl")) by_request[line.at("request")] = line;
    return by_request;
  }

  std::vector<json> rounds(const char* name) const { return read_json_lines(folder / name / "rounds.jsonl"); }

  double acceptance_length(const char* name) const {
    return JsonValue::read(folder / name / "summary.json")["acceptance_length"].number(1, 1 + kDrafts);
  }

  ScratchFolder folder;
};

TEST_P(Demo, EqualsPlainDecodingAtEveryAcceptedCount) {
  const Argv logits{"--set=generate.top_logits=2"};
  ASSERT_NO_FATAL_FAILURE(succeed("generate", "drafted", logits));
  ASSERT_NO_FATAL_FAILURE(succeed("generate", "plain", logits + Argv{"--set=drafter.tokens=0"}));
  EXPECT_EQ(outputs("drafted").size(), read_json_lines(source_dir() / "demo/prompts.jsonl").size());
  EXPECT_EQ(outputs("drafted"), outputs("plain"));

  std::set<int> accepted;
  for (const json& round : rounds("drafted")) accepted.insert(round.at("accepted").get<int>());
  EXPECT_THAT(accepted, testing::ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
}

TEST_P(Demo, ItsCapturesReplayToTheSameRounds) {
  ASSERT_NO_FATAL_FAILURE(succeed("generate", "live", {"--set=generate.captures=true"}));
  const std::string captures = folder / "live/captures";
  ASSERT_NO_FATAL_FAILURE(succeed(
      "replay", "replayed", {"--set=replay.captures=" + captures, "--set=replay.index=" + captures + "/index.jsonl"}));

  std::vector<json> expected = replayable_rounds(folder / "live");
  ASSERT_FALSE(expected.empty());
  std::vector<json> replayed = rounds("replayed");
  std::ranges::sort(expected);
  std::ranges::sort(replayed);
  EXPECT_EQ(replayed, expected);
}

TEST_P(Demo, ACoarserDrafterKeepsTheTextAndMostOfTheAcceptance) {
  for (const char* weights : {"bf16", "fp8", "mxfp4"}) {
    SCOPED_TRACE(weights);
    ASSERT_NO_FATAL_FAILURE(
        succeed("generate", weights,
                {fmt::format("--set=drafter.weights={}", weights), "--set=generate.max_new_tokens=64"}, 4));
    EXPECT_EQ(outputs(weights), outputs("bf16"));
    EXPECT_GE(acceptance_length(weights), 2.5);
    EXPECT_GE(acceptance_length(weights), 0.85 * acceptance_length("bf16"));
  }
}

DSPARK_ON_EACH_DEVICE(Demo);

}  // namespace
}  // namespace dspark::test
