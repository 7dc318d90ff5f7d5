#include <fmt/core.h>

#include "runtime/startup.h"
#include "tests/support/devices.h"
#include "tests/support/refusal.h"
#include "tests/support/tested_drafter.h"

namespace dspark::test {
namespace {

class DrafterTaps : public OnEachDevice {};
DSPARK_ON_EACH_DEVICE(DrafterTaps);

TEST_P(DrafterTaps, OnTheDeviceGiveTheSameBitsAsOnTheHost) {
  for (const int width : {56, 53}) {
    const TinyModel model(fmt::format(R"("target_hidden_size": {})", width));
    TestedDrafter tested(model, GetParam());
    // More rows than one chunk takes.
    const Prompt prompt(model, 300);
    const int cols = prompt.tap_count * width;
    Device& device = tested.drafter.internals().rank->device();
    Arena arena(device);
    const Matrix<Bf16> rows = arena.matrix<Bf16>(prompt.rows, cols + 5).columns({0, cols});
    device.copy(rows, {prompt.values.data(), prompt.rows, cols});

    Taps taps = prompt.taps();
    taps.data = rows.data;
    taps.row_stride = rows.stride;
    taps.on_device = true;
    Request request = tested.drafter.open();
    request.extend(taps);
    const Draft draft = propose_one(tested.drafter, request, prompt.anchor);
    EXPECT_TRUE(identical(draft, draft_alone(tested.drafter, prompt))) << width;
    EXPECT_TRUE(tested.judge.accepts(draft, prompt)) << width;
  }
}

TEST_P(DrafterTaps, RewindingForgetsCachedAndWaitingRows) {
  const TinyModel model;
  TestedDrafter tested(model, GetParam());
  LocalDrafter& drafter = tested.drafter;
  const Prompt prompt(model, 12);
  const Prompt detour(model, 70, 1);
  for (const bool cached : {true, false}) {
    const RequestId request = drafter.open_request({});
    drafter.extend_request(request, prompt.taps(0, 4));
    drafter.extend_request(request, detour.taps());
    if (cached) drafter.flush();
    EXPECT_THAT([&] { drafter.rewind(request, 75); }, refuses_with("74 to 75"));
    drafter.rewind(request, 4);
    drafter.extend_request(request, prompt.taps(4, 8));
    EXPECT_TRUE(tested.judge.accepts(drafter.propose_for({&request, 1}, {&prompt.anchor, 1}).at(0), prompt)) << cached;
    drafter.close_request(request);
  }
}

}  // namespace
}  // namespace dspark::test
