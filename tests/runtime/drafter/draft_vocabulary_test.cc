#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "tests/support/devices.h"
#include "tests/support/formats.h"
#include "tests/support/refusal.h"
#include "tests/support/tested_drafter.h"

namespace dspark::test {
namespace {

constexpr int kVocabulary = 211;
constexpr int kDrafted = 77;

TinyModel reduced(std::string_view more = "") {
  return TinyModel(Trainer::kSpeculators, fmt::format(R"("draft_vocab_size": {}{})", kDrafted, more));
}

/// With the draft ids in descending order of their tokens, so that some offsets are negative.
TinyModel descending(TinyModel model) {
  for (int id = 0; id < kDrafted; ++id) model.d2t[id] = 2 * (kDrafted - 1 - id) - id;
  return model;
}

class ReducedVocabulary : public OnEachDevice {};
DSPARK_ON_EACH_DEVICE(ReducedVocabulary);

TEST_P(ReducedVocabulary, DraftsTheTargetsTokensAfterAnyAnchor) {
  for (const TinyModel& model : {reduced(), descending(reduced()), reduced(R"(, "markov_rank": 0)"),
                                 reduced(R"(, "sample_from_anchor": false, "block_size": 8)")}) {
    TestedDrafter tested(model, GetParam());
    Prompt prompt(model, 20);
    for (const int32_t anchor : {0, 1, kDrafted, kVocabulary - 1}) {
      prompt.anchor = anchor;
      EXPECT_TRUE(tested.drafts_correctly(prompt)) << "after " << anchor << " with " << model.config;
    }
  }
}

TEST(ReducedVocabularyMistakes, MoveTheReferencePlainly) {
  const TinyModel model = reduced();
  TinyModel offsets_as_ids = model;
  TinyModel mapped_too_late = model;
  const std::vector<float>& right_rows = model.drafter.at("markov_head.markov_w1.weight").values;
  std::vector<float>& wrong_rows = mapped_too_late.drafter.at("markov_head.markov_w1.weight").values;
  const int64_t rank = model.size("markov_rank");
  for (int id = 0; id < kDrafted; ++id) {
    offsets_as_ids.d2t[id] -= id;
    std::copy_n(right_rows.begin() + id * rank, rank, wrong_rows.begin() + (id + model.d2t[id]) * rank);
  }
  Prompt prompt(model, 20);
  prompt.anchor = 0;  // No draft id stands for it, so only the later drafts can differ.
  const Judge judge{SavedModel(model)};
  for (const TinyModel& mistake : {offsets_as_ids, mapped_too_late}) {
    EXPECT_GT(judge.distance_to(Judge(SavedModel(mistake)), prompt), kPlainlyDifferent);
  }
}

TEST_P(ReducedVocabulary, SamplesWithProbabilitiesOverTheTargetsTokens) {
  constexpr float kTemperature = 1.5;
  for (const TinyModel& model : {descending(reduced()), reduced(R"(, "markov_rank": 0)")}) {
    TestedDrafter tested(model, GetParam());
    const std::array prompts{Prompt(model, 9, 1), Prompt(model, 20)};
    const std::vector<Draft> drafts = draft_together(
        tested.drafter, prompts, std::array{RequestOptions{}, RequestOptions{.temperature = kTemperature, .seed = 3}});
    EXPECT_TRUE(tested.judge.accepts(drafts[0], prompts[0]));
    const Draft& sampled = drafts[1];
    ASSERT_TRUE(tested.judge.accepts_logits(sampled, prompts[1]));
    EXPECT_NE(sampled.tokens, draft_alone(tested.drafter, prompts[1]).tokens);

    EXPECT_TRUE(has_probabilities(sampled, sampled.logits, kTemperature));
  }
}

TEST(ReducedVocabularyRanks, SampleAsOneRankDoes) {
  // Rounding in the layers depends on the rank count, and could flip a near tie. The Markov bias does not.
  TinyModel model = descending(reduced());
  model.silence_lm_head();
  const SavedModel saved(model);
  DrafterSetup setup = saved.setup(DeviceKind::kCpu);
  const auto sample = [&](Drafter& drafter) {
    return std::vector{draft_alone(drafter, Prompt(model, 20), {.temperature = 2, .seed = 5})};
  };
  const Draft alone = on_ranks(1, setup, sample)[0];
  const Draft split = on_ranks(5, setup, sample)[0];
  EXPECT_EQ(split.tokens, alone.tokens);
  EXPECT_THAT(split.probabilities, testing::Pointwise(testing::FloatNear(1e-6), alone.probabilities));
}

TEST_P(ReducedVocabulary, GivesTheDenseDraftsUnderCertifiedArgmax) {
  for (const TinyModel& model : {descending(reduced()), reduced(R"(, "markov_rank": 0)")}) {
    const SavedModel saved(model);
    const std::array prompts{Prompt(model, 20), Prompt(model, 9, 1), Prompt(model, 70, 2)};
    const int ranks = GetParam() == DeviceKind::kCpu ? 3 : 1;
    const auto drafts_of = [&](bool certified) {
      DrafterSetup setup = saved.setup(GetParam());
      setup.drafter.inspect = false;
      setup.drafter.certified_argmax = certified;
      return on_ranks(ranks, setup, [&](Drafter& drafter) { return draft_together(drafter, prompts); });
    };
    const std::vector<Draft> dense = drafts_of(false);
    const std::vector<Draft> certified = drafts_of(true);
    for (size_t i = 0; i < prompts.size(); ++i) EXPECT_TRUE(identical(certified.at(i), dense.at(i))) << i;
  }
}

TEST_P(ReducedVocabulary, IsReplacedByAReload) {
  const TinyModel model = reduced();
  TinyModel changed = descending(model);
  for (auto& [name, weight] : changed.drafter) std::ranges::reverse(weight.values);
  const SavedModel first(model);
  const SavedModel second(changed);
  const Prompt prompt(model, 20);
  SoloCommunicator world;
  for (const Formats formats : {Formats{}, kFp8Weights}) {
    SCOPED_TRACE(formats.name());
    LocalDrafter fresh(formats.applied_to(second.setup(GetParam())), world);
    const Draft expected = draft_alone(fresh, prompt);
    LocalDrafter drafter(formats.applied_to(first.setup(GetParam())), world);
    ASSERT_FALSE(identical(draft_alone(drafter, prompt), expected));
    drafter.reload(second.drafter());
    EXPECT_TRUE(identical(draft_alone(drafter, prompt), expected));
  }
}

TEST(ReducedVocabularyFiles, AreRefusedWithoutTheirOwnHeadOrASoundMap) {
  const auto starting = [](const std::function<void(TinyModel&)>& damage) {
    return [damage] {
      TinyModel model = reduced();
      damage(model);
      SoloCommunicator world;
      const SavedModel saved(model);
      const LocalDrafter drafter(saved.setup(DeviceKind::kCpu), world);
    };
  };
  EXPECT_THAT(starting([](TinyModel& model) { model.drafter.erase("lm_head.weight"); }), refuses_with("lm_head"));
  EXPECT_THAT(starting([](TinyModel& model) { model.d2t.clear(); }), refuses_with("d2t", "missing"));
  EXPECT_THAT(starting([](TinyModel& model) { model.d2t.pop_back(); }), refuses_with("d2t", "[77]"));
  EXPECT_THAT(starting([](TinyModel& model) { ++model.d2t.back(); }), refuses_with("d2t", "draft id 76"));
  EXPECT_THAT(starting([](TinyModel& model) { model.d2t[0] = -1; }), refuses_with("d2t", "draft id 0"));
  EXPECT_THAT(starting([](TinyModel& model) { model.d2t[5] = model.d2t[4] - 1; }), refuses_with("d2t", "draft id 5"));
}

}  // namespace
}  // namespace dspark::test
