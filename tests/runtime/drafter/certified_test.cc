#include <gmock/gmock.h>

#include "tests/support/devices.h"
#include "tests/support/draft_checks.h"
#include "tests/support/refusal.h"

namespace dspark::test {
namespace {

using testing::Each;

/// Expects the dense drafts, and returns them.
std::vector<Draft> compare(DeviceKind device, const TinyModel& model, int requests, int ranks = 1) {
  const SavedModel saved(model);
  std::vector<Prompt> prompts;
  prompts.reserve(requests);
  for (int seed = 0; seed < requests; ++seed) prompts.emplace_back(model, 20 + seed, seed);
  const auto drafts_of = [&](bool certified) {
    DrafterSetup setup = saved.setup(device);
    setup.drafter.inspect = false;
    setup.runtime.max_batch = requests;
    setup.drafter.certified_argmax = certified;
    return on_ranks(ranks, setup, [&](Drafter& drafter) { return draft_together(drafter, prompts); });
  };
  const std::vector<Draft> dense = drafts_of(false);
  const std::vector<Draft> certified = drafts_of(true);
  for (int i = 0; i < requests; ++i) EXPECT_TRUE(identical(certified.at(i), dense.at(i))) << "request " << i;
  return dense;
}

class CertifiedArgmax : public OnEachDevice {};
DSPARK_ON_EACH_DEVICE(CertifiedArgmax);

TEST_P(CertifiedArgmax, GivesTheDenseDraftsInSmallAndLargeBatches) {
  for (const char* sizes : {"", R"("markov_rank": 256, "vocab_size": 5003)"}) {
    for (const int requests : {1, 8, 9}) compare(GetParam(), TinyModel(sizes), requests);
  }
}

TEST(CertifiedArgmaxRanks, GiveTheDenseDrafts) {
  for (const int ranks : {2, 3}) compare(DeviceKind::kCpu, TinyModel(), 5, ranks);
}

TEST_P(CertifiedArgmax, BreaksATieTowardsTheLowestToken) {
  TinyModel model;
  model.silence_lm_head();
  std::vector<float> bias(model.size("vocab_size"));
  bias[9] = bias[150] = 1;
  model.set_bias(bias);
  EXPECT_THAT(compare(GetParam(), model, 1).at(0).tokens, Each(9));
}

TEST(CertifiedArgmaxSettings, AreRefusedWithThoseThatNeedEveryLogitOrOtherWeights) {
  const SavedModel saved{TinyModel()};
  const auto starting = [&](const auto& change) {
    DrafterSetup setup = saved.setup(DeviceKind::kCpu);
    setup.drafter.certified_argmax = true;
    change(setup);
    return [setup] { on_ranks(1, setup, [](Drafter& /*unused*/) { return std::vector<Draft>{}; }); };
  };
  EXPECT_THAT(starting([](auto& o) { o.drafter.weights = WeightFormat::kFp8; }),
              refuses_with("drafter.weights is fp8"));
  EXPECT_THAT(starting([](auto& o) { o.runtime.batch_invariant = true; }), refuses_with("runtime.batch_invariant"));
  EXPECT_THAT(starting([](auto& /*with_logits*/) {}), refuses_with("computes few logits"));
}

}  // namespace
}  // namespace dspark::test
