#include <gmock/gmock.h>

#include <algorithm>
#include <climits>

#include "base/integers.h"
#include "tests/support/devices.h"
#include "tests/support/refusal.h"
#include "tests/support/tested_drafter.h"

namespace dspark::test {
namespace {

using reference::Matrix;

/// The reference's hidden states for a block of seven rows that starts at `first`, with positions capped at `last`.
Matrix block_at(const TinyModel& model, const Judge& judge, const Prompt& prompt, int first, int last = INT_MAX) {
  std::vector<int32_t> tokens(7, model.size("mask_token_id"));
  tokens[0] = prompt.anchor;
  std::vector<int> positions(tokens.size());
  for (int& position : positions) position = std::min(first++, last);
  return judge.reference().run_block(prompt.matrix(), tokens, positions);
}

class DrafterBlock : public OnEachDevice {
 protected:
  static TestedDrafter drafting(const TinyModel& model, int tokens) {
    return {model, GetParam(), [&](DrafterSetup& setup) { setup.drafter.tokens = tokens; }};
  }

  /// How far row 0 moves when a second row joins the block.
  static double pull_of_the_last_row(const TinyModel& model) {
    const Prompt prompt(model, 1);
    const auto first_row = [&](int tokens) {
      Matrix row(1, model.size("hidden_size"));
      TestedDrafter tested = drafting(model, tokens);
      std::copy_n(draft_alone(tested.drafter, prompt).hidden.begin(), row.columns(), row[0].begin());
      return row;
    };
    return hidden_distance(first_row(1), first_row(2));
  }
};

TEST_P(DrafterBlock, LetsTheLastRowMoveTheFirstUnlessCausal) {
  EXPECT_GT(pull_of_the_last_row(TinyModel()), kPlainlyDifferent);
  EXPECT_LT(pull_of_the_last_row(TinyModel(R"("is_causal": true)")), 1);
}

TEST_P(DrafterBlock, TakesEachDraftFromItsOwnRowAtItsOwnPosition) {
  // Mask rows differ by their position alone. To show it, every pair turns fast and few keys take the attention.
  TinyModel model(R"("qk_nope_head_dim": 4, "rope_parameters": {"rope_type": "default", "rope_theta": 2})");
  for (auto& [name, weight] : model.drafter) {
    if (name.ends_with("q_b_proj.weight")) weight.scale(2);
  }
  TestedDrafter tested(model, GetParam(), [](DrafterSetup& setup) { setup.runtime.wanted_cache_tokens = 12'288; });
  for (const int context : {1, 12'000}) {
    SCOPED_TRACE(context);
    const Prompt prompt(model, context);
    EXPECT_TRUE(tested.drafts_correctly(prompt));

    const Matrix right = block_at(model, tested.judge, prompt, context);
    EXPECT_GT(hidden_distance(right, block_at(model, tested.judge, prompt, context - 1)), kPlainlyDifferent);
    for (int row = 1; row < right.rows(); ++row) {
      EXPECT_GT(hidden_distance(right.take_rows(row - 1, 1), right.take_rows(row, 1)), kPlainlyDifferent) << row;
    }
  }
}

TEST_P(DrafterBlock, DraftsWithNoContext) {
  const TinyModel model;
  EXPECT_TRUE(TestedDrafter(model, GetParam()).drafts_correctly(Prompt(model, 0)));
}

TEST_P(DrafterBlock, DraftsAnyCount) {
  const TinyModel model;
  const std::array prompts{Prompt(model, 60, 1), Prompt(model, 9, 2), Prompt(model, 3, 3)};
  for (const int count : {1, 7, 8, 16, kMaxDraftTokens}) {
    TestedDrafter tested = drafting(model, count);
    const std::vector<Draft> drafts = draft_together(tested.drafter, prompts);
    for (size_t i = 0; i < prompts.size(); ++i) EXPECT_TRUE(tested.judge.accepts(drafts.at(i), prompts[i], count));
  }
}

TEST_P(DrafterBlock, DraftsNothingWhenAskedForNone) {
  for (const TinyModel& model : {TinyModel(), TinyModel(R"("sample_from_anchor": false)")}) {
    TestedDrafter tested = drafting(model, 0);
    EXPECT_TRUE(identical(draft_alone(tested.drafter, Prompt(model, 9)), Draft{}));
  }
}

TEST_P(DrafterBlock, CrossesAPageAndTheLengthLimitBesideAHealthyRequest) {
  constexpr int kLimit = 256;
  const TinyModel model(fmt::format(R"("max_position_embeddings": {})", kLimit));
  TestedDrafter tested(model, GetParam());
  ASSERT_EQ(kLimit % tested.page(), 0) << "a block past the limit should need a page of its own";

  // The neighbour takes the page after the growing request's first, where a stray row would land.
  Request growing = open_with(tested.drafter, Prompt(model, 1));
  const Prompt healthy(model, 5, 1);
  const Request neighbour = open_with(tested.drafter, healthy);
  int length = 1;
  for (const Range lengths : {Range{tested.page() - 8, tested.page() + 2}, Range{kLimit - 9, kLimit}}) {
    for (int next = lengths.begin; next < lengths.end; length = next++) {
      const Prompt prompt(model, next);
      growing.extend(prompt.taps(length, next - length));
      const std::vector<Draft> drafts = tested.drafter.propose(std::array<const Request*, 2>{&growing, &neighbour},
                                                               std::array{prompt.anchor, healthy.anchor});
      EXPECT_TRUE(tested.judge.accepts(drafts.at(0), prompt));
      EXPECT_TRUE(tested.judge.accepts(drafts.at(1), healthy)) << "beside " << next << " rows";
    }
  }

  const Prompt longest(model, kLimit - 1);
  EXPECT_THAT([&] { growing.extend(longest.taps(0, 1)); }, refuses_with("256"));
  EXPECT_TRUE(tested.judge.accepts(propose_one(tested.drafter, growing, longest.anchor), longest));
  EXPECT_GT(hidden_distance(block_at(model, tested.judge, longest, kLimit - 1),
                            block_at(model, tested.judge, longest, kLimit - 1, kLimit - 1)),
            kPlainlyDifferent)
      << "clamped positions would pass";
}

DSPARK_ON_EACH_DEVICE(DrafterBlock);

}  // namespace
}  // namespace dspark::test
