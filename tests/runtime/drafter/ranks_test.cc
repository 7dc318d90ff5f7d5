#include <gmock/gmock.h>

#include "tests/support/refusal.h"
#include "tests/support/tested_drafter.h"
#include "tests/support/thread_ranks.h"

namespace dspark::test {
namespace {

/// None of 3, 5 and 12 divides the heads, the MLP or the vocabulary.
constexpr const char* kIndivisible = R"("num_attention_heads": 13, "intermediate_size": 163)";

std::vector<Draft> draft_on_ranks(const SavedModel& saved, int ranks, const std::vector<Prompt>& prompts,
                                  const std::vector<RequestOptions>& options = {}) {
  return on_ranks(ranks, saved.setup(DeviceKind::kCpu),
                  [&](Drafter& drafter) { return draft_together(drafter, prompts, options); });
}

class DrafterRanks : public testing::TestWithParam<int> {
 protected:
  TinyModel model{kIndivisible};
  std::vector<Prompt> prompts{Prompt(model, 60, 1), Prompt(model, 3, 2)};
};

TEST_P(DrafterRanks, FollowTheReference) {
  const SavedModel saved(model);
  const std::vector<Draft> drafts = draft_on_ranks(saved, GetParam(), prompts);
  for (size_t i = 0; i < prompts.size(); ++i) EXPECT_TRUE(Judge(saved).accepts(drafts[i], prompts[i]));
}

TEST_P(DrafterRanks, DraftNoPaddingIdWhenEveryLogitIsNegative) {
  model.set_bias(std::vector<float>(model.size("vocab_size"), -16));
  const SavedModel saved(model);
  const std::vector<Draft> drafts = draft_on_ranks(saved, GetParam(), prompts, {{}, {.temperature = 1}});
  EXPECT_THAT(drafts[0].logits, testing::Each(testing::Lt(0)));
  EXPECT_TRUE(Judge(saved).accepts(drafts[0], prompts[0]));
  EXPECT_TRUE(Judge(saved).accepts_logits(drafts[1], prompts[1]));
}

TEST_P(DrafterRanks, BreakATieAcrossShardsTowardsTheLowestId) {
  std::vector<float> bias(model.size("vocab_size"));
  bias[100] = bias[101] = bias.back() = 1;
  model.set_bias(bias);
  model.silence_lm_head();
  EXPECT_EQ(draft_on_ranks(SavedModel(model), GetParam(), prompts)[0].tokens, std::vector(7, 100));
}

TEST_P(DrafterRanks, SampleAsOneRankDoes) {
  // Rounding in the layers depends on the rank count, and could flip a near tie. The Markov bias does not.
  model.silence_lm_head();
  const SavedModel saved(model);
  const std::vector<RequestOptions> options{{.temperature = 1, .seed = 5}, {.temperature = 3, .seed = 6}};
  const std::vector<Draft> alone = draft_on_ranks(saved, 1, prompts, options);
  const std::vector<Draft> split = draft_on_ranks(saved, GetParam(), prompts, options);
  const std::vector<Draft> greedy = draft_on_ranks(saved, 1, prompts);
  for (size_t i = 0; i < prompts.size(); ++i) {
    EXPECT_EQ(split[i].tokens, alone[i].tokens);
    EXPECT_NE(split[i].tokens, greedy[i].tokens);
  }
}

TEST_P(DrafterRanks, AllRefuseLogitsThatAreNotFiniteOnOne) {
  // The weights are finite, but the last token's bias overflows.
  std::vector<float> bias(model.size("vocab_size"));
  bias.back() = 1e38F;
  model.set_bias(bias);
  model.drafter.at("markov_head.markov_w1.weight").scale(8);
  const SavedModel saved(model);
  run_as_ranks(GetParam(), [&](Communicator& world) {
    LocalDrafter drafter(saved.setup(DeviceKind::kCpu), world);
    EXPECT_THAT([&] { draft_together(drafter, prompts); }, refuses_with("finite"));
  });
}

INSTANTIATE_TEST_SUITE_P(, DrafterRanks, testing::Values(1, 3, 5, 12), testing::PrintToStringParamName());

TEST(DrafterRankCount, MayLeaveARankWithNoVocabularyAndNoMlp) {
  const TinyModel model(R"("vocab_size": 4, "intermediate_size": 3, "num_attention_heads": 5)");
  const SavedModel saved(model);
  const Prompt prompt(model, 9);
  EXPECT_TRUE(Judge(saved).accepts(draft_on_ranks(saved, 5, {prompt})[0], prompt));
}

TEST(DrafterRankCount, MayNotExceedTheHeads) {
  const SavedModel saved{TinyModel()};
  run_as_ranks(5, [&](Communicator& world) {
    EXPECT_THAT([&] { return LocalDrafter(saved.setup(DeviceKind::kCpu), world).cache_tokens(); },
                testing::ThrowsMessage<AgreedInputError>(testing::HasSubstr("heads")));
  });
}

}  // namespace
}  // namespace dspark::test
