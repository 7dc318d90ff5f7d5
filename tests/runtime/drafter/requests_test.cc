#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <list>

#include "tests/support/devices.h"
#include "tests/support/refusal.h"
#include "tests/support/safetensors_writer.h"
#include "tests/support/tested_drafter.h"

namespace dspark::test {
namespace {

class DrafterRequests : public OnEachDevice {
 protected:
  TestedDrafter with_cache(int tokens, int max_batch = 4) const {
    return {model, GetParam(), [&](DrafterSetup& setup) {
              setup.runtime.cache_tokens = tokens;
              setup.runtime.max_batch = max_batch;
            }};
  }

  Prompt poison(int rows) const {
    Prompt prompt(model, rows);
    std::ranges::fill(prompt.values, to_bf16(NAN));
    return prompt;
  }

  TinyModel model;
};

TEST_P(DrafterRequests, ReadTapsOfEveryTypeAndStride) {
  TestedDrafter tested(model, GetParam());
  const Prompt prompt(model, 20);
  const int width = prompt.tap_count * prompt.tap_width;
  const Draft expected = draft_alone(tested.drafter, prompt);
  EXPECT_TRUE(tested.judge.accepts(expected, prompt));

  const int stride = width + 5;
  std::vector<float> spread(static_cast<size_t>(prompt.rows) * stride, 1e4);
  for (size_t i = 0; i < prompt.values.size(); ++i) spread[i / width * stride + i % width] = to_float(prompt.values[i]);
  for (const FloatType type : {FloatType::kBf16, FloatType::kF16, FloatType::kF32}) {
    const std::string bytes = float_tensor(type, {}, spread).bytes;
    Taps taps = prompt.taps();
    taps.data = bytes.data();
    taps.type = type;
    taps.row_stride = stride;
    Request request = tested.drafter.open();
    request.extend(taps);
    EXPECT_TRUE(identical(propose_one(tested.drafter, request, prompt.anchor), expected));
  }
}

TEST_P(DrafterRequests, PrefillInChunksOfAnySize) {
  const Prompt prompt(model, 75);
  for (const int chunk : {1, 13, 75, 256}) {
    TestedDrafter tested(model, GetParam(), [&](DrafterSetup& setup) { setup.runtime.prefill_rows = chunk; });
    EXPECT_TRUE(tested.drafts_correctly(prompt)) << chunk;
  }
}

TEST_P(DrafterRequests, KeepNoTraceOfADraft) {
  TestedDrafter tested(model, GetParam());
  const Prompt prompt(model, 9);
  const Request request = open_with(tested.drafter, prompt);
  const Draft first = propose_one(tested.drafter, request, prompt.anchor);
  EXPECT_FALSE(identical(propose_one(tested.drafter, request, prompt.anchor + 1), first));
  EXPECT_TRUE(identical(propose_one(tested.drafter, request, prompt.anchor), first));
}

TEST_P(DrafterRequests, JoinAndLeaveBetweenRounds) {
  struct Sequence {
    Request request;
    int seed;
    int length;
  };
  TestedDrafter tested(model, GetParam(), [](DrafterSetup& setup) { setup.runtime.prefill_rows = 32; });
  std::list<Sequence> live;
  for (int round = 0; round < 12; ++round) {
    // One leaves with rows that no round has used yet, and its pages go to the one that joins.
    if (live.size() == 4 || round % 5 == 4) {
      live.back().request.extend(Prompt(model, 3, 99).taps());
      live.pop_back();
    }
    live.push_front({tested.drafter.open(), round, 0});

    std::vector<Prompt> prompts;
    std::vector<const Request*> batch;
    std::vector<int32_t> anchors;
    for (auto& [request, seed, length] : live) {
      const int added = length == 0 ? 1 + 29 * seed % 70 : 1 + (round + seed) % 8;
      const Prompt& prompt = prompts.emplace_back(model, length + added, seed);
      request.extend(prompt.taps(length, added));
      length += added;
      batch.push_back(&request);
      anchors.push_back(prompt.anchor);
    }
    const std::vector<Draft> drafts = tested.drafter.propose(batch, anchors);
    for (size_t i = 0; i < prompts.size(); ++i) EXPECT_TRUE(tested.judge.accepts(drafts.at(i), prompts[i])) << round;
  }
}

TEST_P(DrafterRequests, AreNotHarmedByNanInUnusedPagesOrPaddingRows) {
  TestedDrafter tested = with_cache(1024, 8);
  EXPECT_THAT([&] { draft_alone(tested.drafter, poison(tested.longest_context())); }, refuses_with("finite"));
  EXPECT_THAT([&] { draft_together(tested.drafter, std::vector(8, poison(1))); }, refuses_with("finite"));

  std::vector<Prompt> prompts;
  for (const int length : {1, 10, 33, 57, 70}) prompts.emplace_back(model, length, length);
  const std::vector<Draft> drafts = draft_together(tested.drafter, prompts);
  for (size_t i = 0; i < prompts.size(); ++i) EXPECT_TRUE(tested.judge.accepts(drafts.at(i), prompts[i]));
}

TEST_P(DrafterRequests, SurviveARoundBesideOneThatIsNotFinite) {
  TestedDrafter tested(model, GetParam());
  const Prompt prompt(model, 10);
  const Request healthy = open_with(tested.drafter, prompt);
  const Request poisoned = open_with(tested.drafter, poison(3), {.temperature = 1});
  EXPECT_THAT([&] { tested.drafter.propose(std::array{&poisoned, &healthy}, std::array{0, 0}); },
              refuses_with("finite"));
  EXPECT_TRUE(tested.judge.accepts(propose_one(tested.drafter, healthy, prompt.anchor), prompt));
}

TEST_P(DrafterRequests, ChangeNothingWhenTheCacheIsFull) {
  TestedDrafter tested = with_cache(256);
  const Prompt whole(model, tested.longest_context());
  const Prompt start(model, 10);
  Request request = open_with(tested.drafter, start);
  Request other = open_with(tested.drafter, Prompt(model, 1, 1));

  const Taps rest = whole.taps(start.rows, whole.rows - start.rows);
  EXPECT_THAT([&] { request.extend(rest); }, refuses_with("cache"));
  EXPECT_TRUE(tested.judge.accepts(propose_one(tested.drafter, request, start.anchor), start));
  EXPECT_TRUE(tested.drafter.can_reserve(whole.rows - 2 * tested.page())) << "the refused call kept pages";

  other.close();
  request.extend(rest);
  EXPECT_THAT([&] { request.extend(start.taps(0, 1)); }, refuses_with("cache"));
  EXPECT_TRUE(tested.judge.accepts(propose_one(tested.drafter, request, whole.anchor), whole));
}

TEST_P(DrafterRequests, KeepWhatTheyReserve) {
  TestedDrafter tested = with_cache(256);
  const Prompt whole(model, tested.longest_context());
  EXPECT_THAT([&] { tested.drafter.can_reserve(whole.rows + 1); }, refuses_with("256"));
  ASSERT_TRUE(tested.drafter.can_reserve(whole.rows));

  Request request = tested.drafter.open({.reserve_tokens = whole.rows});
  EXPECT_FALSE(tested.drafter.can_reserve(1));
  EXPECT_THAT([&] { tested.drafter.open({.reserve_tokens = 1}); }, refuses_with("cache"));
  EXPECT_THAT([&] { open_with(tested.drafter, Prompt(model, 1)); }, refuses_with("cache"));
  request.extend(whole.taps());
  EXPECT_TRUE(tested.judge.accepts(propose_one(tested.drafter, request, whole.anchor), whole));

  request.close();
  EXPECT_TRUE(tested.drafter.can_reserve(whole.rows));
}

DSPARK_ON_EACH_DEVICE(DrafterRequests);

}  // namespace
}  // namespace dspark::test
