#include "commands/generate/generation.h"

#include <gmock/gmock.h>

#include <set>

#include "commands/generate/pass_timing.h"
#include "commands/generate/speculation.h"
#include "tests/commands/generate/scripted_drafter.h"
#include "tests/support/devices.h"
#include "tests/support/tiny_target.h"

namespace dspark::test {
namespace {

/// Under batch invariance, with real routing, and with more prompts than fit in a batch or a chunk.
class Generating : public OnEachDevice {
 protected:
  void start(std::string_view changes = "") {
    const SavedTarget saved{
        TinyTarget(fmt::format(R"("num_experts_per_token": 2{}{})", changes.empty() ? "" : ",", changes))};
    TargetSetup setup = saved.setup(GetParam());
    setup.runtime.batch_invariant = true;
    target_.emplace(setup, world_);
    prompts.clear();
    for (const int length : {1, 63, 5, 150, 16, 64}) {
      dspark::Prompt& prompt = prompts.emplace_back(dspark::Prompt{std::to_string(length)});
      for (int i = 0; i < length; ++i) prompt.tokens.push_back(static_cast<int32_t>(random_bits(length, i) % 261));
    }
    plain = complete(nullptr);
  }

  Target& target() { return *target_; }

  std::vector<Completion> complete(Drafter* drafter, const CostTable& costs = {}) {
    std::vector<Completion> all(prompts.size());
    generate(
        *target_, drafter, prompts, options, 0, [&](Completion done) { all[done.index] = std::move(done); }, costs);
    return all;
  }

  /// Seven drafts that are the plain output's, apart from the one at `wrong`.
  Draft draft_of(const ScriptedDrafter::Round& round, int wrong) const {
    const std::vector<int32_t>& output = plain[round.request].tokens;
    const size_t anchor = round.context - prompts[round.request].tokens.size();
    EXPECT_EQ(round.anchor, output.at(anchor));
    Draft draft;
    for (size_t i = anchor + 1; i <= anchor + 7; ++i) draft.tokens.push_back(i < output.size() ? output[i] : 0);
    if (wrong < 7) draft.tokens[wrong] = (draft.tokens[wrong] + 1) % 261;
    return draft;
  }

  void expect_plain(const std::vector<Completion>& completions) const {
    for (size_t i = 0; i < prompts.size(); ++i) {
      ASSERT_EQ(completions[i].tokens, plain[i].tokens) << i;
      for (size_t t = 0; t < plain[i].tokens.size(); ++t) {
        ASSERT_EQ(completions[i].top_logits[t].values, plain[i].top_logits[t].values) << i << ", " << t;
      }
      ASSERT_GE(completions[i].taps.size(), plain[i].taps.size());
      EXPECT_TRUE(std::equal(plain[i].taps.begin(), plain[i].taps.end(), completions[i].taps.begin())) << i;
    }
  }

  GenerateOptions options{.max_new_tokens = 40, .stop_tokens = std::vector<int>{}, .top_logits = 4, .captures = true};
  std::vector<dspark::Prompt> prompts;
  std::vector<Completion> plain;

 private:
  SoloCommunicator world_;
  std::optional<Target> target_;
};

TEST_P(Generating, GivesThePlainBitsAtEveryAcceptedCount) {
  for (const char* changes : {"", TinyTarget::kLinear}) {
    start(changes);
    const auto right = [](int position) { return static_cast<int>(random_bits(2, position) % 8); };
    ScriptedDrafter drafter([&](const auto& round) { return draft_of(round, right(round.context)); });
    const std::vector<Completion> completions = complete(&drafter);
    expect_plain(completions);

    std::set<int> counts;
    for (const Completion& completion : completions) {
      EXPECT_EQ(completion.cost.new_tokens, 40);
      for (const Completion::Round& round : std::span(completion.rounds).first(completion.rounds.size() - 1)) {
        EXPECT_EQ(round.accepted, right(round.position));
        counts.insert(round.accepted);
      }
    }
    EXPECT_EQ(counts.size(), 8);
    EXPECT_EQ(drafter.open_requests(), 0);
  }
}

TEST_P(Generating, EndsJustAfterAStopTokenEvenAmidAcceptedDrafts) {
  start();
  options.stop_tokens = {plain[0].tokens[0], plain[1].tokens[4], plain[2].tokens[8]};
  ScriptedDrafter drafter([&](const auto& round) { return draft_of(round, 7); });
  const std::vector<Completion> completions = complete(&drafter);
  for (size_t i = 0; i < prompts.size(); ++i) {
    std::vector<int32_t> expected = plain[i].tokens;
    const auto stop = std::ranges::find_first_of(expected, *options.stop_tokens);
    if (stop != expected.end()) expected.erase(stop + 1, expected.end());
    EXPECT_EQ(completions[i].tokens, expected) << i;
  }
}

TEST_P(Generating, VerifiesOnlyTheDraftsBeforeTheFirstDoubtfulOne) {
  start();
  options.confidence_threshold = 0.5;
  const auto trusted = [](int position) { return position % 5; };
  ScriptedDrafter drafter([&](const auto& round) {
    Draft draft = draft_of(round, 7);
    draft.confidence.assign(7, 0.5);
    draft.confidence[trusted(round.context)] = 0.4;
    return draft;
  });
  const std::vector<Completion> completions = complete(&drafter);
  expect_plain(completions);
  for (const Completion& completion : completions) {
    for (const Completion::Round& round : std::span(completion.rounds).first(completion.rounds.size() - 1)) {
      EXPECT_EQ(round.accepted, trusted(round.position));
    }
  }
}

TEST_P(Generating, GivesThePlainBitsUnderASchedule) {
  for (const char* changes : {"", TinyTarget::kLinear}) {
    start(changes);
    const auto right = [](int position) { return static_cast<int>(random_bits(2, position) % 8); };
    ScriptedDrafter drafter([&](const auto& round) {
      Draft draft = draft_of(round, right(round.context));
      draft.confidence.assign(right(round.context), 0.9F);
      draft.confidence.resize(7, 0.1F);
      return draft;
    });
    // A lone request is best decoded plainly, and more with up to 9 rows.
    const std::vector<Completion> completions =
        complete(&drafter, {{1, 1, 1, 0}, {1, 8, 9, 9}, {8, 8, 1, 0}, {8, 9, 1, 0.1}, {8, 64, 9, 0.1}});
    expect_plain(completions);

    std::set<int> counts;
    int64_t rounds = 0;
    int64_t steps = 0;
    for (const Completion& completion : completions) {
      for (const Completion::Round& round : completion.rounds) {
        EXPECT_EQ(round.accepted, std::min(round.verified, right(round.position)));
        counts.insert(round.verified);
      }
      rounds += std::ssize(completion.rounds);
      steps += completion.cost.verify_steps.requests;
    }
    EXPECT_GE(counts.size(), 6);
    EXPECT_LT(rounds, steps);
  }
}

TEST_P(Generating, StopsDraftingWhenTheLastRequestToEndGainsNothing) {
  start();
  prompts.resize(3);
  ScriptedDrafter drafter([&](const auto& round) {
    const bool is_hard = round.request == 1;
    Draft draft = draft_of(round, is_hard ? 0 : 7);
    draft.confidence.assign(7, is_hard ? 0.01F : 0.99F);
    return draft;
  });
  // Drafts would give 17 tokens in the time of 9, but the hard request needs its 40 passes either way.
  const std::vector<Completion> completions =
      complete(&drafter, {{1, 1, 1, 0}, {1, 8, 2, 1}, {8, 8, 1, 0}, {8, 64, 2, 1}});
  expect_plain(completions);
  for (const Completion& completion : completions) EXPECT_LE(completion.rounds.size(), 4);
}

TEST_P(Generating, TimesEveryShapeOfPassAndLeavesNoTrace) {
  start();
  ScriptedDrafter idle([](const auto& /*round*/) { return Draft{std::vector<int32_t>(7)}; });
  const CostTable costs = time_passes(target(), idle, {50, 150});
  const std::vector<PassShape> shapes = target().spec().pass_shapes();
  ASSERT_EQ(costs.size(), shapes.size());
  for (size_t i = 0; i < costs.size(); ++i) {
    EXPECT_EQ((PassShape{.requests = costs[i].batch, .rows = costs[i].rows}), shapes[i]);
    EXPECT_GT(costs[i].verify_ms, 0);
  }
  EXPECT_EQ(idle.open_requests(), 0);
  expect_plain(complete(nullptr));
}

TEST_P(Generating, GoesOnWithoutALostDrafter) {
  start();
  int rounds = 0;
  ScriptedDrafter drafter([&](const auto& round) {
    if (++rounds == 9) throw DrafterLost("the server is gone");
    return draft_of(round, 3);
  });
  const std::vector<Completion> completions = complete(&drafter);
  expect_plain(completions);
  EXPECT_EQ(rounds, 9);
  EXPECT_EQ(completions.back().drafter_failure, "the server is gone");
}

TEST_P(Generating, WaitsForRoomInTheDrafterButNotForEver) {
  start();
  for (const size_t room : {2, 0}) {
    ScriptedDrafter drafter([&](const auto& round) { return draft_of(round, 3); });
    drafter.most_requests = room;
    const std::vector<Completion> completions = complete(&drafter);
    expect_plain(completions);
    for (const Completion& completion : completions) EXPECT_EQ(completion.rounds.empty(), room == 0);
  }
}

DSPARK_ON_EACH_DEVICE(Generating);

}  // namespace
}  // namespace dspark::test
