#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/devices.h"
#include "tests/support/draft_checks.h"
#include "tests/support/formats.h"

namespace dspark::test {
namespace {

/// The published head sizes, which have kernels of their own, and a GEMM long enough to be split.
constexpr const char* kPublishedHeads = R"("hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 1,
    "q_lora_rank": 128, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
    "markov_rank": 256)";

/// With 7 rows each, these lie on both sides of 16, 128 and 512 rows, where GEMMs change their kernels.
constexpr std::array kBatches{2, 3, 16, 19, 74};
constexpr int kLongContext = 1100;

TinyModel windowed_gqa() {
  return TinyModel(Trainer::kSpeculators,
                   sliding_layers("sf", 40) + R"(, "draft_vocab_size": 77, "attention_bias": true)");
}

void add_chunks(LocalDrafter& drafter, Request& request, const Prompt& prompt, std::span<const int> sizes,
                bool with_rounds) {
  for (int first = 0, turn = 0; first < prompt.rows; ++turn) {
    const int size = std::min(sizes[turn % sizes.size()], prompt.rows - first);
    request.extend(prompt.taps(first, size));
    first += size;
    if (with_rounds) {
      propose_one(drafter, request, prompt.anchor);
    } else {
      drafter.propose({}, {});
    }
  }
}

void expect_same_in_any_batch(LocalDrafter& drafter, const std::vector<Prompt>& prompts) {
  std::vector<RequestOptions> options;
  std::vector<Draft> alone;
  for (const Prompt& prompt : prompts) {
    options.push_back({.temperature = options.size() % 3 == 1 ? 1.0F : 0.0F, .seed = options.size()});
    alone.push_back(draft_alone(drafter, prompt, options.back()));
  }
  for (const int size : kBatches) {
    std::vector batch(prompts.begin(), prompts.begin() + size);
    std::vector batch_options(options.begin(), options.begin() + size);
    const bool reversed = size % 2 == 1;
    if (reversed) {
      std::ranges::reverse(batch);
      std::ranges::reverse(batch_options);
    }
    const std::vector<Draft> drafts = draft_together(drafter, batch, batch_options);
    for (int i = 0; i < size; ++i) {
      ASSERT_TRUE(identical(drafts[reversed ? size - 1 - i : i], alone[i])) << "request " << i << " of " << size;
    }
  }
}

/// Returns the draft.
Draft expect_same_in_any_chunks(LocalDrafter& drafter, const Prompt& prompt) {
  Draft whole = draft_alone(drafter, prompt);
  // A round takes in a few rows itself.
  for (const bool with_rounds : {false, true}) {
    Request request = drafter.open();
    add_chunks(drafter, request, prompt, std::array{1, 4, 8, 16, 17, 128, 129, 513}, with_rounds);
    EXPECT_TRUE(identical(propose_one(drafter, request, prompt.anchor), whole)) << "with rounds: " << with_rounds;
  }
  return whole;
}

void expect_invariance(const TinyModel& model, DeviceKind device, int ranks, std::optional<int> window = {}) {
  const SavedModel saved(model);
  std::vector<Prompt> prompts;
  prompts.reserve(kBatches.back());
  for (int i = 0; i < kBatches.back(); ++i)
    prompts.emplace_back(model, i == 0 ? kLongContext : i == 2 ? 70 : 1 + i % 5, i);

  for (const Formats formats : {Formats{}, kFp8Cache, kAllFp8, kMxfp4Weights, kSmallest}) {
    SCOPED_TRACE(formats.name());
    DrafterSetup setup = formats.applied_to(saved.setup(device));
    setup.runtime.batch_invariant = true;
    setup.runtime.max_batch = kBatches.back();
    setup.runtime.prefill_rows = 1024;
    setup.runtime.cache_tokens = 8192;
    setup.drafter.window = window;
    const std::vector<Draft> drafts = on_ranks(ranks, setup, [&](LocalDrafter& drafter) {
      SCOPED_TRACE(formats.name());
      expect_same_in_any_batch(drafter, prompts);
      return std::vector{expect_same_in_any_chunks(drafter, prompts[0])};
    });
    // Beside FP8 weights, rounding alone moves the logits beyond the judge's tolerance.
    if (formats != kAllFp8) {
      EXPECT_TRUE(Judge(saved, formats.precision(ranks), window).accepts(drafts[0], prompts[0]));
    }
  }
}

class BatchInvariance : public OnEachDevice {};
DSPARK_ON_EACH_DEVICE(BatchInvariance);

TEST_P(BatchInvariance, HoldsAtOddSizes) { expect_invariance(TinyModel(), GetParam(), 1); }

TEST_P(BatchInvariance, HoldsAtThePublishedHeadSizes) { expect_invariance(TinyModel(kPublishedHeads), GetParam(), 1); }

TEST_P(BatchInvariance, HoldsUnderAWindowOnMla) { expect_invariance(TinyModel(kPublishedHeads), GetParam(), 1, 300); }

TEST_P(BatchInvariance, HoldsForGqaAtOddSizesWithAWindowAndAReducedVocabulary) {
  expect_invariance(windowed_gqa(), GetParam(), 1);
}

TEST_P(BatchInvariance, HoldsForGqaAtThePublishedHeadSizes) {
  for (const int head_dim : {64, 128}) {
    const std::string sizes = fmt::format(R"("head_dim": {}, "num_attention_heads": 8, )", head_dim);
    expect_invariance(TinyModel(Trainer::kSpecForge, sizes + sliding_layers("sf", 300)), GetParam(), 1);
  }
}

TEST(BatchInvarianceOnCpuRanks, HoldsOnTwoAndThree) {
  for (const int ranks : {2, 3}) expect_invariance(TinyModel(), DeviceKind::kCpu, ranks);
}

TEST(BatchInvarianceOnCpuRanks, HoldsWhereTheyCutAKvGroup) { expect_invariance(windowed_gqa(), DeviceKind::kCpu, 3); }

}  // namespace
}  // namespace dspark::test
