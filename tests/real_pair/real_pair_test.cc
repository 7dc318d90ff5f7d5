// demo/smollm2 with its pretrained target. captures/ holds vLLM's captures of demo/smollm2/prompts.jsonl, in bf16 with
// 64 new tokens. tools/train_smollm2/evaluate.py wrote expected.json in float32, from transformers and speculators.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <string_view>

#include "model/checkpoint/model_folder.h"
#include "tests/support/devices.h"
#include "tests/support/sanitizer.h"
#include "tests/support/target_conformance.h"

namespace dspark::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using Tokens = std::vector<int>;

constexpr const char* kTarget = "HuggingFaceTB/SmolLM2-135M-Instruct";
constexpr int kPrompts = 9;
constexpr int kDrafts = 7;
/// The acceptance length over captures/, by an independent drafter in float32.
constexpr double kCapturedAcceptance = 3.558;

fs::path data_folder() { return source_dir() / "tests/real_pair"; }

/// Call from SetUp(). Without the target, the test is skipped with the reason; under DSPARK_REQUIRE_MODELS=1 it fails.
void need_target() {
  if (!is_missing(find_model(kTarget) / "model.safetensors")) return;
  const std::string reason =
      fmt::format("{} is not in the Hugging Face cache; docs/first-run.md says how to download it", kTarget);
  skip_unless_required("DSPARK_REQUIRE_MODELS", reason);
}

/// Each prompt's record in expected.json, by its id.
std::map<std::string, json> expected_records() {
  const JsonValue prompts = JsonValue::read(data_folder() / "expected.json")["prompts"];
  std::map<std::string, json> by_id;
  for (const json& record : prompts.raw()) by_id[record.at("id")] = record;
  return by_id;
}

Tokens first(size_t count, Tokens tokens) {
  tokens.resize(std::min(count, tokens.size()));
  return tokens;
}

class RealPair : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    need_target();
  }

  /// Runs demo/smollm2/experiment.yaml. The results go to the folder `name`.
  void succeed(const char* command, const std::string& name, int ranks, const Argv& flags = {}) const {
    const Argv pair{dspark_program(), command,       source_dir() / "demo/smollm2/experiment.yaml",
                    "--output",       folder / name, fmt::format("--set=runtime.device={}", name_of(GetParam()))};
    // Under AddressSanitizer, nine whole answers take several minutes.
    const Outcome outcome = run(mpirun(ranks, pair + flags), {}, (kAddressSanitizer ? 5 : 1) * kDeadline);
    ASSERT_EQ(outcome.status, 0) << outcome;
  }

  /// The flags that cut a CPU's work down to the prompts `ids` and `new_tokens`. A GPU answers all prompts in full.
  Argv on_a_cpu_only(const std::vector<std::string>& ids, int new_tokens) const {
    if (GetParam() != DeviceKind::kCpu) return {};
    std::string lines;
    for (const json& prompt : read_json_lines(source_dir() / "demo/smollm2/prompts.jsonl")) {
      if (std::ranges::count(ids, prompt.at("id").get<std::string>()) > 0) lines += prompt.dump() + '\n';
    }
    return {"--set=generate.prompts=" + folder.write("prompts.jsonl", lines).string(),
            fmt::format("--set=generate.max_new_tokens={}", new_tokens)};
  }

  static Argv replaying(const std::string& captures) {
    return {"--set=replay.captures=" + captures, "--set=replay.index=" + captures + "/index.jsonl"};
  }

  /// Each request's new tokens.
  std::map<std::string, Tokens> answers(const std::string& name) const {
    std::map<std::string, Tokens> by_request;
    for (const json& line : read_json_lines(folder / name / "outputs.jsonl")) {
      by_request[line.at("request")] = line.at("token_ids").get<Tokens>();
    }
    return by_request;
  }

  std::vector<json> rounds(const std::string& name) const { return read_json_lines(folder / name / "rounds.jsonl"); }

  ScratchFolder folder;
};

TEST_P(RealPair, ReplaysVllmsCapturesWithTheExpectedAcceptance) {
  for (const int ranks : {1, 2}) {
    const std::string name = fmt::format("{}-ranks", ranks);
    SCOPED_TRACE(name);
    ASSERT_NO_FATAL_FAILURE(succeed("replay", name, ranks, replaying(data_folder() / "captures")));
    const JsonValue summary = JsonValue::read(folder / name / "summary.json");
    EXPECT_EQ(summary["requests"].integer(0), kPrompts);
    EXPECT_NEAR(summary["acceptance_length"].number(1, 1 + kDrafts), kCapturedAcceptance, 0.03 * kCapturedAcceptance);
  }
}

/// A choice is sure if it leads by more than rounding in bf16 can move it. After one that is not, the texts may part.
TEST_P(RealPair, GeneratesTheSureTokensOfTransformersAndTheSureDraftsOfSpeculators) {
  ASSERT_NO_FATAL_FAILURE(succeed("generate", "live", 1));
  const std::map<std::string, json> expected = expected_records();
  const std::map<std::string, Tokens> answered = answers("live");
  ASSERT_EQ(answered.size(), kPrompts);
  for (const auto& [request, answer] : answered) {
    const size_t sure = expected.at(request).at("sure");
    EXPECT_EQ(first(sure, answer), first(sure, expected.at(request).at("answer"))) << request;
  }

  // Rounds can be compared where they have the same anchor after the same text.
  size_t sure_drafts = 0;
  for (const json& round : rounds("live")) {
    const json& record = expected.at(round.at("request"));
    const size_t through_anchor = round.at("position").get<size_t>() + 1 - record.at("prompt_tokens").get<size_t>();
    if (first(through_anchor, answered.at(round.at("request"))) != first(through_anchor, record.at("answer"))) continue;
    for (const json& theirs : record.at("rounds")) {
      if (theirs.at("anchor") != round.at("position")) continue;
      const size_t sure = theirs.at("sure");
      EXPECT_EQ(first(sure, round.at("drafts")), first(sure, theirs.at("drafts"))) << round;
      sure_drafts += sure;
    }
  }
  EXPECT_GT(sure_drafts, 100);
}

TEST_P(RealPair, ItsOwnCapturesReplayToTheSameRounds) {
  const Argv invariant{"--set=runtime.batch_invariant=true"};
  ASSERT_NO_FATAL_FAILURE(
      succeed("generate", "live", 2,
              invariant + on_a_cpu_only({"code-0", "chat-0"}, 24) + Argv{"--set=generate.captures=true"}));
  ASSERT_NO_FATAL_FAILURE(succeed("replay", "replayed", 2, invariant + replaying(folder / "live/captures")));

  std::vector<json> live = replayable_rounds(folder / "live");
  ASSERT_GE(live.size(), 2 * answers("live").size());
  std::vector<json> replayed = rounds("replayed");
  std::ranges::sort(live);
  std::ranges::sort(replayed);
  EXPECT_EQ(replayed, live);
}

TEST_P(RealPair, TheScheduleKeepsTheGreedyTextAndItsSimulationKeepsTheRounds) {
  const Argv flags = Argv{"--set=runtime.batch_invariant=true"} + on_a_cpu_only({"code-0", "chat-0", "math-0"}, 48);
  ASSERT_NO_FATAL_FAILURE(succeed("generate", "all", 1, flags + Argv{"--set=generate.captures=true"}));
  ASSERT_NO_FATAL_FAILURE(succeed("generate", "scheduled", 1, flags + Argv{"--set=generate.schedule=confidence"}));
  EXPECT_EQ(answers("scheduled"), answers("all"));

  const Argv replay = flags + replaying(folder / "all/captures");
  const Argv simulating = replay + Argv{"--set=replay.costs=" + (folder / "scheduled/summary.json").string()};
  ASSERT_NO_FATAL_FAILURE(succeed("replay", "replayed", 1, replay));
  ASSERT_NO_FATAL_FAILURE(succeed("replay", "simulated", 1, simulating));
  EXPECT_THAT(rounds("simulated"), testing::UnorderedElementsAreArray(rounds("replayed")));
  const auto simulation = [&] { return JsonValue::read(folder / "simulated/summary.json")["simulation"].raw(); };
  const json first = simulation();
  EXPECT_EQ(first.back().at("batch"), answers("all").size());
  ASSERT_NO_FATAL_FAILURE(succeed("replay", "simulated", 1, simulating + Argv{"--resume"}));
  EXPECT_EQ(simulation(), first);
}

DSPARK_ON_EACH_DEVICE(RealPair);

}  // namespace
}  // namespace dspark::test
