#include "runtime/drafter/driver_rank.h"
#include "tests/support/devices.h"
#include "tests/support/refusal.h"
#include "tests/support/tested_drafter.h"
#include "tests/support/thread_ranks.h"

namespace dspark::test {
namespace {

/// The model's own embeddings of an anchor and six times `filler`.
struct Block {
  Block(const TinyModel& model, int32_t anchor, int32_t filler) : hidden(model.size("hidden_size")) {
    const std::vector<float>& table = model.drafter.at("embed_tokens.weight").values;
    for (int row = 0; row < 7; ++row) {
      const auto first = table.begin() + (row == 0 ? anchor : filler) * hidden;
      values.insert(values.end(), first, first + hidden);
    }
  }

  Embeddings view() const {
    return {.data = values.data(), .type = FloatType::kF32, .rows = 7, .taps = 1, .width = hidden};
  }

  int hidden;
  std::vector<float> values;
};

class DrafterEmbeddings : public OnEachDevice {
 protected:
  /// The first request runs on its token ids, and the second on the embeddings that mask token 5 would give it.
  std::vector<Draft> draft_mixed(Drafter& drafter) const {
    const Request first = open_with(drafter, prompt);
    const Request second = open_with(drafter, prompt);
    return drafter.propose(std::array{&first, &second}, std::array{prompt.anchor, prompt.anchor},
                           std::array{Embeddings{}, Block(model, prompt.anchor, 5).view()});
  }

  void check_mixed(const std::vector<Draft>& drafts) const {
    const Judge own{SavedModel(model)};
    const Judge other{SavedModel(TinyModel(R"("hidden_size": 93, "mask_token_id": 5)"))};
    ASSERT_GT(own.distance_to(other, prompt), kPlainlyDifferent);
    EXPECT_TRUE(own.accepts(drafts.at(0), prompt));
    EXPECT_TRUE(other.accepts(drafts.at(1), prompt));
  }

  TinyModel model{R"("hidden_size": 93)"};
  Prompt prompt{model, 20};
};
DSPARK_ON_EACH_DEVICE(DrafterEmbeddings);

TEST_P(DrafterEmbeddings, StandInForOneRequestsTokensForOneRound) {
  TestedDrafter tested(model, GetParam());
  check_mixed(draft_mixed(tested.drafter));
  EXPECT_TRUE(tested.judge.accepts(draft_together(tested.drafter, std::array{prompt, prompt}).at(1), prompt));
}

TEST_P(DrafterEmbeddings, CountOnceHoweverManyRanksFollow) {
  if (GetParam() != DeviceKind::kCpu) GTEST_SKIP() << "ranks that are threads need the CPU";
  const SavedModel saved(model);
  run_as_ranks(3, [&](Communicator& world) {
    LocalDrafter shard(saved.setup(DeviceKind::kCpu), world);
    run_on_driver_rank(shard, world, [&](Drafter& drafter) { check_mixed(draft_mixed(drafter)); });
  });
}

TEST_P(DrafterEmbeddings, OfAnotherShapeAreRefused) {
  TestedDrafter tested(model, GetParam());
  const Request request = open_with(tested.drafter, prompt);
  const Block block(model, 0, 0);
  Embeddings short_block = block.view();
  short_block.rows = 6;
  const auto proposing = [&](const std::vector<Embeddings>& blocks) {
    return [&, blocks] { tested.drafter.propose(std::array{&request}, std::array{0}, blocks); };
  };
  EXPECT_THAT(proposing({short_block}), refuses_with("[6, 1, 93]", "[7, 1, 93]"));
  EXPECT_THAT(proposing({block.view(), block.view()}), refuses_with("2 blocks"));
}

}  // namespace
}  // namespace dspark::test
