#include <numeric>

#include "tests/support/devices.h"
#include "tests/support/gqa_config.h"
#include "tests/support/refusal.h"
#include "tests/support/tested_drafter.h"

namespace dspark::test {
namespace {

std::vector<PageKey> keys_of(const Prompt& prompt, int first_token = 0) {
  std::vector<int32_t> tokens(prompt.rows);
  std::iota(tokens.begin(), tokens.end(), first_token);
  return page_keys(tokens);
}

class SharedPrefix : public OnEachDevice {
 protected:
  static TestedDrafter start(const TinyModel& model) {
    return {model, GetParam(), [](DrafterSetup& setup) {
              setup.runtime.batch_invariant = true;
              setup.runtime.cache_tokens = 12 * kPageTokens;
            }};
  }

  /// Expects a hit of this length, and then the bits of a request that shares nothing.
  static Request check(Drafter& drafter, const Prompt& prompt, const RequestOptions& options, int hit,
                       const Draft& expected) {
    Request request = drafter.open(options);
    EXPECT_EQ(request.length(), hit);
    request.extend(prompt.taps(request.length(), prompt.rows - request.length()));
    EXPECT_TRUE(identical(propose_one(drafter, request, prompt.anchor), expected)) << hit;
    return request;
  }

  TinyModel mla;
};
DSPARK_ON_EACH_DEVICE(SharedPrefix);

TEST_P(SharedPrefix, GivesTheBitsOfARequestOfItsOwnAfterEvictionToo) {
  for (const TinyModel& model : {mla, TinyModel(Trainer::kSpeculators, sliding_layers("sf", 70)),
                                 TinyModel(Trainer::kSpeculators, sliding_layers("ss", 70))}) {
    TestedDrafter tested = start(model);
    Drafter& drafter = tested.drafter;
    const Prompt whole(model, 330);
    const Prompt start(model, 192);
    const Draft of_whole = draft_alone(drafter, whole);
    const Draft of_start = draft_alone(drafter, start);
    {
      const Request first = check(drafter, whole, {.page_keys = keys_of(whole)}, 0, of_whole);
      const Request second = check(drafter, whole, {.page_keys = keys_of(whole)}, 320, of_whole);
      check(drafter, start, {.page_keys = keys_of(start)}, 192, of_start);
      EXPECT_TRUE(identical(propose_one(drafter, first, whole.anchor), of_whole));
    }
    check(drafter, whole, {.page_keys = keys_of(whole), .tenant = 1}, 0, of_whole);

    const Prompt other(model, 700, 1);
    open_with(drafter, other, {.page_keys = keys_of(other, 5)});
    const int left = drafter.open({.page_keys = keys_of(whole)}).length();
    EXPECT_LT(left, 320);
    check(drafter, whole, {.page_keys = keys_of(whole)}, left, of_whole);
    check(drafter, whole, {.page_keys = keys_of(whole)}, 320, of_whole);
  }
}

TEST_P(SharedPrefix, CostsASecondRequestOnePage) {
  TestedDrafter tested = start(mla);
  const Prompt prompt(mla, 10 * kPageTokens);
  const Request first = open_with(tested.drafter, prompt, {.page_keys = keys_of(prompt)});
  ASSERT_FALSE(tested.drafter.can_reserve(kPageTokens));
  const Request second = tested.drafter.open({.page_keys = keys_of(prompt)});
  EXPECT_EQ(second.length(), prompt.rows);
  EXPECT_TRUE(tested.judge.accepts(propose_one(tested.drafter, second, prompt.anchor), prompt));
}

TEST_P(SharedPrefix, TakesInPagesThatAreKeyedLater) {
  TestedDrafter tested = start(mla);
  const Prompt prompt(mla, 200);
  const Draft expected = draft_alone(tested.drafter, prompt);
  const std::vector<PageKey> keys = keys_of(prompt);
  check(tested.drafter, prompt, {.page_keys = {keys[0]}}, 0, expected).add_page_keys(std::span(keys).subspan(1));
  check(tested.drafter, prompt, {.page_keys = keys}, 192, expected);
}

TEST_P(SharedPrefix, TakesInAnAnswersPagesUnderAWindowUnlessTheirKeysComeLate) {
  for (const char* layers : {"sf", "ss"}) {
    const TinyModel model(Trainer::kSpeculators, sliding_layers(layers, 70));
    const Prompt turns(model, 330);
    const std::vector<PageKey> keys = keys_of(turns);
    for (const int delay : {0, 100}) {
      TestedDrafter tested = start(model);
      const Draft expected = draft_alone(tested.drafter, turns);
      {
        Request first = tested.drafter.open({.page_keys = {keys[0]}});
        for (int keyed = 1; first.length() < turns.rows;) {
          first.extend(turns.taps(first.length(), 10));
          if (first.length() >= (keyed + 1) * kPageTokens + delay) first.add_page_keys({&keys[keyed++], 1});
        }
        EXPECT_TRUE(identical(propose_one(tested.drafter, first, turns.anchor), expected));
      }
      check(tested.drafter, turns, {.page_keys = keys}, delay == 0 ? 320 : 64, expected);
    }
  }
}

TEST_P(SharedPrefix, IsFoundWhileItsRowsAreOnlyStaged) {
  TestedDrafter tested = start(mla);
  const Prompt prompt(mla, 200);
  const Draft expected = draft_alone(tested.drafter, prompt);
  Request first = tested.drafter.open({.page_keys = keys_of(prompt)});
  first.extend(prompt.taps(0, 130));
  check(tested.drafter, prompt, {.page_keys = keys_of(prompt), .first_position = 128}, 128, expected);
}

TEST_P(SharedPrefix, IsNotKeptAcrossAReload) {
  TestedDrafter tested = start(mla);
  const Prompt prompt(mla, 130);
  Request straddling = tested.drafter.open({.page_keys = keys_of(prompt)});
  straddling.extend(prompt.taps(0, 70));
  tested.drafter.reload(tested.saved.drafter());
  straddling.extend(prompt.taps(70, 60));
  EXPECT_EQ(tested.drafter.open({.page_keys = keys_of(prompt)}).length(), 0);
}

// A window of 100 hides just the rows that the later start lacks, so the reference knows that case.
TEST_P(SharedPrefix, ALaterStartDraftsFromWhatItHasAtTruePositions) {
  const Prompt prompt(mla, 1037);
  TestedDrafter tested = start(mla);
  Request request = tested.drafter.open({.first_position = 937});
  EXPECT_EQ(request.length(), 937);
  request.extend(prompt.taps(937, 100));
  const Draft draft = propose_one(tested.drafter, request, prompt.anchor);
  EXPECT_TRUE(Judge(tested.saved, {}, 100).accepts(draft, prompt));
  EXPECT_THAT([&] { tested.drafter.open({.first_position = -1}); }, refuses_with("first_position is -1"));

  // Shared pages stay before the gap.
  const Prompt start(mla, 128);
  open_with(tested.drafter, start, {.page_keys = keys_of(start)});
  Request gapped = tested.drafter.open({.page_keys = keys_of(prompt), .first_position = 937});
  gapped.extend(prompt.taps(937, 100));
  EXPECT_FALSE(identical(propose_one(tested.drafter, gapped, prompt.anchor), draft));
  EXPECT_EQ(tested.drafter.open({.page_keys = keys_of(prompt)}).length(), 128);
}

}  // namespace
}  // namespace dspark::test
