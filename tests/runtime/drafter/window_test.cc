// Under a window, a request's pages form a ring. The reference has no cache, so it shows any row that is lost or stale.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <list>

#include "tests/support/devices.h"
#include "tests/support/refusal.h"
#include "tests/support/tested_drafter.h"

namespace dspark::test {
namespace {

struct Windowed {
  const char* name;
  /// Empty: MLA.
  std::optional<Trainer> trainer;
  /// As for `sliding_layers`.
  const char* layers;
  int sliding_window;
  /// `drafter.window`.
  std::optional<int> window;
  /// The most context rows that any layer sees. Empty: all.
  std::optional<int> reach;
};

constexpr std::array kWindowed{Windowed{"speculators", Trainer::kSpeculators, "ss", 20, {}, 20},
                               Windowed{"one_full_of_three", Trainer::kZlab, "sfs", 70, {}, {}},
                               Windowed{"two_full_of_six_capped", Trainer::kSpeculators, "ssfssf", 12, 100, 100},
                               Windowed{"a_page_exactly", Trainer::kSpecForge, "ss", 65, {}, 64},
                               Windowed{"capped_below_its_own", Trainer::kSpecForge, "sf", 30, 3, 3},
                               Windowed{"mla_capped", {}, "ff", 30, 57, 57},
                               Windowed{"mla_two_full_of_three_capped", {}, "fsf", 16, 122, 122}};

/// A request, beside the whole of what it will be given.
struct Sequence {
  Sequence(Drafter& drafter, const TinyModel& model, int longest, int seed)
      : request(drafter.open()), whole(model, longest, seed) {}

  void extend(int rows) {
    request.extend(whole.taps(length, rows));
    length += rows;
  }

  Prompt so_far() const {
    Prompt prompt = whole;
    prompt.rows = length;
    prompt.values.resize(static_cast<size_t>(length) * whole.tap_count * whole.tap_width);
    return prompt;
  }

  Request request;
  Prompt whole;
  int length = 0;
};

class DrafterWindow : public testing::TestWithParam<std::tuple<Windowed, DeviceKind>> {
 protected:
  void SetUp() override {
    if (std::get<DeviceKind>(GetParam()) == DeviceKind::kCuda) need_gpu();
  }

  TestedDrafter start(const TestedDrafter::Adjust& adjust = {}) const {
    return {model, std::get<DeviceKind>(GetParam()), [&](DrafterSetup& setup) {
              setup.drafter.window = windowed.window;
              setup.runtime.batch_invariant = true;
              if (adjust) adjust(setup);
            }};
  }

  const Windowed windowed = std::get<Windowed>(GetParam());
  const std::string layers = sliding_layers(windowed.layers, windowed.sliding_window);
  const TinyModel model = windowed.trainer ? TinyModel(*windowed.trainer, layers) : TinyModel(layers);
};

std::string test_name(const testing::TestParamInfo<DrafterWindow::ParamType>& test) {
  return fmt::format("{}_{}", std::get<Windowed>(test.param).name, name_of(std::get<DeviceKind>(test.param)));
}

const auto kDevices = testing::Values(DeviceKind::kCpu, DeviceKind::kCuda);
INSTANTIATE_TEST_SUITE_P(, DrafterWindow, testing::Combine(testing::ValuesIn(kWindowed), kDevices), test_name);

// A fresh request has lapped no ring, and costs less than the reference.
TEST_P(DrafterWindow, DraftsAsAFreshRequestDoesInEveryRoundOfSeveralLaps) {
  constexpr int kLongest = 700;
  TestedDrafter tested = start();
  Sequence sequence(tested.drafter, model, kLongest, 0);
  for (int round = 0; sequence.length + 8 <= kLongest; ++round) {
    sequence.extend(1 + 5 * round % 8);
    const Prompt prompt = sequence.so_far();
    const Draft draft = propose_one(tested.drafter, sequence.request, prompt.anchor);
    ASSERT_TRUE(identical(draft, draft_alone(tested.drafter, prompt))) << "after " << prompt.rows << " rows";
    if (round % 25 == 0) {
      EXPECT_TRUE(tested.judge.accepts(draft, prompt));
    }
  }
}

TEST_P(DrafterWindow, TakesSeveralExtendsOfAnySizeBetweenRounds) {
  const std::vector<std::vector<int>> rounds{{500}, {1, 1, 2}, {3, 260, 1}, {60, 60, 60, 60, 60}, {200, 130}, {7}};
  // Rows wait for a pass across several extends, or fill one within an extend.
  for (const int prefill_rows : {1024, 24}) {
    TestedDrafter tested = start([&](DrafterSetup& setup) {
      setup.runtime.prefill_rows = prefill_rows;
      setup.runtime.batch_invariant = false;
    });
    Sequence sequence(tested.drafter, model, 1500, 0);
    for (const std::vector<int>& extends : rounds) {
      for (const int rows : extends) sequence.extend(rows);
      const Prompt prompt = sequence.so_far();
      EXPECT_TRUE(tested.judge.accepts(propose_one(tested.drafter, sequence.request, prompt.anchor), prompt))
          << "in chunks of " << prefill_rows;
    }
  }
}

TEST_P(DrafterWindow, GivesAClosedRequestsPagesToOthersWithNoTraceOfIt) {
  TestedDrafter tested = start([](DrafterSetup& setup) { setup.runtime.prefill_rows = 100; });
  std::list<Sequence> live;
  for (int round = 0; round < 10; ++round) {
    if (live.size() == 3) {
      // It leaves NaN in all its pages, and rows that still wait for a pass.
      Prompt poison(model, 250);
      std::ranges::fill(poison.values, to_bf16(NAN));
      live.back().request.extend(poison.taps());
      live.pop_back();
    }
    live.emplace_front(tested.drafter, model, 400, round);

    std::vector<const Request*> batch;
    std::vector<int32_t> anchors;
    for (Sequence& sequence : live) {
      sequence.extend(sequence.length == 0 ? 1 + 113 * round % 290 : 1 + 23 * round % 50);
      batch.push_back(&sequence.request);
      anchors.push_back(sequence.whole.anchor);
    }
    const std::vector<Draft> drafts = tested.drafter.propose(batch, anchors);
    auto draft = drafts.begin();
    for (const Sequence& sequence : live) EXPECT_TRUE(tested.judge.accepts(*draft++, sequence.so_far())) << round;
  }
}

/// Those of which no layer sees the whole context.
class BoundedWindow : public DrafterWindow {
 protected:
  const int reach = windowed.reach.value_or(0);
};

std::vector<Windowed> bounded() {
  std::vector<Windowed> some(kWindowed.begin(), kWindowed.end());
  std::erase_if(some, [](const Windowed& windowed) { return !windowed.reach; });
  return some;
}

INSTANTIATE_TEST_SUITE_P(, BoundedWindow, testing::Combine(testing::ValuesIn(bounded()), kDevices), test_name);

// One row of a wide window hardly moves the logits, but it changes their bits.
TEST_P(BoundedWindow, ReachesExactlyAsFarBackAsItShould) {
  TestedDrafter tested = start();
  for (const int length : {reach + 1, 256 + reach - 1, 256 + reach, 256 + reach + 1}) {
    const Prompt prompt(model, length);
    const auto with_other_first = [&](int rows) {
      Prompt changed = prompt;
      std::ranges::copy(Prompt(model, rows, 1).values, changed.values.begin());
      return draft_alone(tested.drafter, changed);
    };
    const Draft draft = draft_alone(tested.drafter, prompt);
    EXPECT_TRUE(identical(with_other_first(length - reach), draft)) << length;
    EXPECT_FALSE(identical(with_other_first(length - reach + 1), draft)) << length;
  }
}

TEST_P(BoundedWindow, HoldsAnyContextInACacheOfAFewPages) {
  const int footprint = start().footprint(1000);
  EXPECT_LT(footprint, reach + 8 + 2 * kPageSize);
  TestedDrafter tested = start([&](DrafterSetup& setup) { setup.runtime.cache_tokens = footprint; });
  const int longest = tested.drafter.info().max_positions - 1;
  EXPECT_EQ(tested.footprint(longest), footprint);
  ASSERT_TRUE(tested.drafter.can_reserve(longest));

  Sequence sequence(tested.drafter, model, 3000, 0);
  for (const int rows : {5, 1500, 700, 795}) sequence.extend(rows);
  EXPECT_TRUE(
      tested.judge.accepts(propose_one(tested.drafter, sequence.request, sequence.whole.anchor), sequence.whole));
  EXPECT_THAT([&] { tested.drafter.open({.reserve_tokens = 1}); }, refuses_with("cache is full"));
  sequence.request.close();
  EXPECT_TRUE(tested.drafter.can_reserve(longest));
}

}  // namespace
}  // namespace dspark::test
