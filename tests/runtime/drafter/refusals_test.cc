#include <gmock/gmock.h>

#include <climits>
#include <cmath>

#include "tests/support/refusal.h"
#include "tests/support/tested_drafter.h"

namespace dspark::test {
namespace {

/// Each test ends by showing that what was refused has left the open request as it was.
class DrafterRefusals : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_TRUE(tested.judge.accepts(propose_one(tested.drafter, request, prompt.anchor), prompt));
  }

  auto extending(const std::function<void(Taps&)>& spoil) {
    Taps taps = prompt.taps();
    spoil(taps);
    return [this, taps] { request.extend(taps); };
  }

  auto proposing(const std::vector<const Request*>& batch, const std::vector<int32_t>& anchors) {
    return [this, batch, anchors] { tested.drafter.propose(batch, anchors); };
  }

  TinyModel model;
  Prompt prompt{model, 10};
  TestedDrafter tested{model, DeviceKind::kCpu};
  Request request = open_with(tested.drafter, prompt);
};

TEST_F(DrafterRefusals, TapsOfAnotherShape) {
  EXPECT_THAT(extending([](Taps& taps) { taps.taps = 2; }), refuses_with("2", "3"));
  EXPECT_THAT(extending([](Taps& taps) { taps.width = 55; }), refuses_with("55", "56"));
  EXPECT_THAT(extending([](Taps& taps) { std::swap(taps.taps, taps.width); }), refuses_with("56"));
  EXPECT_THAT(extending([](Taps& taps) { taps.row_stride = 167; }), refuses_with("167"));
  EXPECT_THAT(extending([](Taps& taps) { taps.rows = -1; }), refuses_with("-1"));
  EXPECT_THAT(extending([](Taps& taps) { taps.rows = INT_MAX; }), refuses_with("1048576"));
  EXPECT_THAT(extending([](Taps& taps) { taps.data = nullptr; }), testing::Throws<InputError>());
}

TEST_F(DrafterRefusals, AnAnchorOutsideTheVocabulary) {
  EXPECT_THAT(proposing({&request}, {211}), refuses_with("211", "vocabulary"));
  EXPECT_THAT(proposing({&request}, {-1}), refuses_with("-1", "vocabulary"));
}

TEST_F(DrafterRefusals, ABadBatch) {
  EXPECT_THAT(proposing({&request, &request}, {0, 0}), refuses_with("twice"));
  EXPECT_THAT(proposing({&request}, {0, 0}), refuses_with("anchors"));
  EXPECT_THAT([&] { draft_together(tested.drafter, std::vector(5, prompt)); }, refuses_with("max_batch"));
  EXPECT_THAT(tested.drafter.propose({}, {}), testing::IsEmpty());
}

TEST_F(DrafterRefusals, AClosedRequest) {
  Request closed = open_with(tested.drafter, prompt);
  closed.close();
  EXPECT_THAT(proposing({&request, &closed}, {0, 0}), refuses_with("closed"));
  EXPECT_THAT([&] { closed.extend(prompt.taps()); }, refuses_with("closed"));

  const RequestId stale = tested.drafter.open_request({});
  tested.drafter.close_request(stale);
  const Request successor = tested.drafter.open();
  EXPECT_THROW(tested.drafter.extend_request(stale, prompt.taps()), InputError);
}

TEST_F(DrafterRefusals, BadRequestOptions) {
  for (const float temperature : {-1.0F, NAN, INFINITY}) {
    EXPECT_THAT([&] { tested.drafter.open({.temperature = temperature}); }, refuses_with("temperature"));
  }
  for (const int tokens : {-1, INT_MAX}) EXPECT_THROW(tested.drafter.open({.reserve_tokens = tokens}), InputError);
}

TEST_F(DrafterRefusals, BadDrafterSetup) {
  const auto constructing = [&](const TestedDrafter::Adjust& adjust) {
    return [this, adjust] { return TestedDrafter(model, DeviceKind::kCpu, adjust).page(); };
  };
  EXPECT_THAT(constructing([](DrafterSetup& setup) { setup.drafter.tokens = -1; }), refuses_with("tokens"));
  EXPECT_THAT(constructing([](DrafterSetup& setup) { setup.drafter.tokens = 65; }), refuses_with("tokens", "64"));
  EXPECT_THAT(constructing([](DrafterSetup& setup) { setup.runtime.max_batch = 0; }), refuses_with("max_batch"));
  EXPECT_THAT(constructing([](DrafterSetup& setup) { setup.runtime.cache_tokens = 0; }), refuses_with("cache_tokens"));
  EXPECT_THAT(constructing([](DrafterSetup& setup) { setup.runtime.prefill_rows = 0; }), refuses_with("prefill_rows"));
  EXPECT_THAT(constructing([](DrafterSetup& setup) { setup.drafter.target.clear(); }), refuses_with("target"));
}

}  // namespace
}  // namespace dspark::test
