#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <set>

#include "tests/support/devices.h"
#include "tests/support/tested_drafter.h"

namespace dspark::test {
namespace {

class DrafterSampling : public OnEachDevice {};

double probability(const Draft& draft, size_t k, double temperature) {
  const size_t vocabulary = draft.logits.size() / draft.tokens.size();
  const std::span logits = std::span(draft.logits).subspan(k * vocabulary, vocabulary);
  double total = 0;
  for (const float logit : logits) total += std::exp((logit - logits[draft.tokens[k]]) / temperature);
  return 1 / total;
}

TEST_P(DrafterSampling, RepeatsWithItsSeedAndFeedsTheMarkovHeadWhatItDrew) {
  const TinyModel model;
  TestedDrafter tested(model, GetParam());
  const Prompt prompt(model, 20);
  const auto sample = [&](float temperature, uint64_t seed) {
    return draft_alone(tested.drafter, prompt, {.temperature = temperature, .seed = seed});
  };
  const Draft first = sample(2, 1);
  EXPECT_TRUE(tested.judge.accepts_logits(first, prompt));
  EXPECT_NE(first.tokens, sample(0, 1).tokens);
  EXPECT_NE(first.tokens, sample(2, 2).tokens);
  EXPECT_NE(first.tokens, sample(2, 1 + (uint64_t{1} << 32)).tokens);
  EXPECT_TRUE(identical(first, sample(2, 1)));
  EXPECT_TRUE(tested.judge.accepts(sample(1e-30F, 1), prompt));
}

TEST_P(DrafterSampling, CarriesItsProbabilitiesBesideAGreedyRequestThatDoesNot) {
  constexpr float kTemperature = 1.5;
  const TinyModel model;
  const std::array prompts{Prompt(model, 20), Prompt(model, 9, 1)};
  const std::array options{RequestOptions{}, RequestOptions{.temperature = kTemperature, .seed = 3}};
  TestedDrafter inspected(model, GetParam());
  const std::vector<Draft> expected = draft_together(inspected.drafter, prompts, options);
  ASSERT_TRUE(inspected.judge.accepts_logits(expected[1], prompts[1]));

  TestedDrafter tested(model, GetParam(), [](DrafterSetup& setup) { setup.drafter.inspect = false; });
  const std::vector<Draft> drafts = draft_together(tested.drafter, prompts, options);
  EXPECT_EQ(drafts[0].tokens, expected[0].tokens);
  EXPECT_THAT(drafts[0].probabilities, testing::IsEmpty());
  EXPECT_EQ(drafts[1].tokens, expected[1].tokens);
  EXPECT_TRUE(has_probabilities(drafts[1], expected[1].logits, kTemperature));
  EXPECT_THAT(draft_alone(tested.drafter, prompts[0]).probabilities, testing::IsEmpty());
}

// From a few tokens to hundreds, and then to none that reaches the bound.
TEST_P(DrafterSampling, KeepsTheTokensThatReachTheBoundAtAnyRankCount) {
  TinyModel model(R"("vocab_size": 9001)");
  model.silence_lm_head();
  model.set_bias(noise("bias", 9001, 2));
  const SavedModel saved(model);
  const std::vector<RequestOptions> options{{0.05F, 1}, {0.3F, 2}, {0.6F, 3}, {50, 4}};
  const auto sample = [&](Drafter& drafter) {
    return draft_together(drafter, std::vector(4, Prompt(model, 5)), options);
  };
  const std::vector<Draft> alone = on_ranks(1, saved.setup(GetParam()), sample);
  const std::vector<Draft> split = on_ranks(3, saved.setup(DeviceKind::kCpu), sample);
  for (size_t r = 0; r < options.size(); ++r) {
    EXPECT_TRUE(has_probabilities(alone[r], alone[r].logits, options[r].temperature)) << r;
    EXPECT_TRUE(has_probabilities(split[r], alone[r].logits, options[r].temperature)) << r;
    EXPECT_EQ(split[r].tokens, alone[r].tokens) << r;
  }
  EXPECT_GT(alone[1].distributions[0].size(), 10);
  EXPECT_EQ(alone[3].distributions[0].size(), 1);
}

// So many requests divide the vocabulary into fewer jobs than one does.
TEST_P(DrafterSampling, DrawsTheSameInALargeBatch) {
  constexpr int kBatch = 512;
  constexpr RequestOptions kOptions{.temperature = 0.6F, .seed = 3};
  TinyModel model(R"("vocab_size": 9001, "num_hidden_layers": 1)");
  model.silence_lm_head();
  model.set_bias(noise("bias", 9001, 2));
  TestedDrafter tested(model, GetParam(), [](DrafterSetup& setup) {
    setup.drafter.tokens = 2;
    setup.runtime.max_batch = kBatch;
    setup.runtime.wanted_cache_tokens = 65536;
  });
  const Prompt prompt(model, 1);
  const Draft alone = draft_alone(tested.drafter, prompt, kOptions);
  for (const Draft& draft :
       draft_together(tested.drafter, std::vector(kBatch, prompt), std::vector(kBatch, kOptions))) {
    ASSERT_EQ(draft.tokens, alone.tokens);
    ASSERT_TRUE(has_probabilities(draft, alone.logits, kOptions.temperature));
  }
}

TEST_P(DrafterSampling, LeavesOutTheDenseRowsOrStaysGreedyIfAsked) {
  const TinyModel model;
  const Prompt prompt(model, 20);
  TestedDrafter tested(model, GetParam());
  const Request request = open_with(tested.drafter, prompt, {.temperature = 1});
  const Draft sparse =
      tested.drafter.propose(std::array{&request}, {&prompt.anchor, 1}, {}, Probabilities::kSparse).at(0);
  EXPECT_THAT(sparse.probabilities, testing::IsEmpty());
  EXPECT_THAT(sparse.distributions,
              testing::AllOf(testing::SizeIs(7), propose_one(tested.drafter, request, prompt.anchor).distributions));

  TestedDrafter greedy(model, GetParam(), [](DrafterSetup& setup) { setup.drafter.sampling = DraftSampling::kGreedy; });
  EXPECT_TRUE(identical(draft_alone(greedy.drafter, prompt, {.temperature = 1}), draft_alone(tested.drafter, prompt)));
}

TEST_P(DrafterSampling, DependsOnThePositionButNotOnThePlaceInTheBatch) {
  // With every logit 0, the drafts show the noise alone.
  TinyModel model(R"("markov_rank": 0)");
  model.silence_lm_head();
  TestedDrafter tested(model, GetParam());
  const RequestOptions seeded{.temperature = 1, .seed = 7};
  const std::vector<int32_t> alone = draft_alone(tested.drafter, Prompt(model, 20), seeded).tokens;
  EXPECT_GE(std::set(alone.begin(), alone.end()).size(), 6);

  const std::vector<Draft> drafts =
      draft_together(tested.drafter, std::array{Prompt(model, 20), Prompt(model, 40), Prompt(model, 20)},
                     std::array{RequestOptions{}, seeded, seeded});
  EXPECT_EQ(drafts.at(0).tokens, std::vector(7, 0));
  EXPECT_NE(drafts.at(1).tokens, alone);
  EXPECT_EQ(drafts.at(2).tokens, alone);
}

TEST_P(DrafterSampling, DraftsNoPaddingIdWhenEveryLogitIsNegative) {
  TinyModel model;
  model.set_bias(std::vector<float>(model.size("vocab_size"), -16));
  TestedDrafter tested(model, GetParam());
  const Prompt prompt(model, 20);
  const Draft greedy = draft_alone(tested.drafter, prompt);
  EXPECT_THAT(greedy.logits, testing::Each(testing::Lt(0)));
  EXPECT_TRUE(tested.judge.accepts(greedy, prompt));
  EXPECT_TRUE(tested.judge.accepts_logits(draft_alone(tested.drafter, prompt, {.temperature = 1}), prompt));
}

// Counting pairs also shows noise that two drafts share.
TEST_P(DrafterSampling, DrawsPairsOfDraftsFromTheSoftmax) {
  constexpr int kBatch = 256;
  constexpr int kSamples = 16 * kBatch;
  constexpr float kTemperature = 3;
  constexpr double kCritical = 51.18;  // One in a thousand, for the 24 degrees of freedom of 25 pairs.
  const TinyModel model(R"("vocab_size": 5, "num_hidden_layers": 1)");
  TestedDrafter tested(model, GetParam(), [](DrafterSetup& setup) {
    setup.drafter.tokens = 2;
    setup.runtime.max_batch = kBatch;
    setup.runtime.wanted_cache_tokens = 65536;
  });

  std::map<std::vector<int32_t>, std::vector<Draft>> by_pair;
  std::vector<RequestOptions> options(kBatch, {.temperature = kTemperature});
  for (uint64_t seed = 0; seed < kSamples;) {
    for (RequestOptions& request : options) request.seed = seed++;
    for (const Draft& draft : draft_together(tested.drafter, std::vector(kBatch, Prompt(model, 1)), options)) {
      by_pair[draft.tokens].push_back(draft);
    }
  }
  ASSERT_EQ(by_pair.size(), 25);

  const auto chi_squared = [&](double temperature) {
    double sum = 0;
    for (const auto& [pair, drafts] : by_pair) {
      const double expected =
          kSamples * probability(drafts[0], 0, temperature) * probability(drafts[0], 1, temperature);
      sum += std::pow(static_cast<double>(drafts.size()) - expected, 2) / expected;
    }
    return sum;
  };
  EXPECT_LT(chi_squared(kTemperature), kCritical);
  EXPECT_GT(chi_squared(0.75 * kTemperature), kCritical) << "a wrong temperature would pass";
}

DSPARK_ON_EACH_DEVICE(DrafterSampling);

}  // namespace
}  // namespace dspark::test
