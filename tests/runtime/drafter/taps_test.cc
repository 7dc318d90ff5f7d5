#include <fmt/core.h>

#include "runtime/drafter/drafter_engine.h"
#include "runtime/drafter/packed_taps.h"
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
    Device& device = tested.drafter.engine().rank().device();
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

TEST_P(DrafterTaps, OfFloatsOnACallersStreamNeedAGpu) {
  const TinyModel model(R"("target_hidden_size": 53)");
  TestedDrafter tested(model, GetParam());
  const Prompt prompt(model, 300);
  std::vector<float> values(prompt.values.size());
  std::ranges::transform(prompt.values, values.begin(), [](Bf16 value) { return to_float(value); });
  Device& device = tested.drafter.engine().rank().device();
  Arena arena(device);
  const Matrix<float> rows = arena.matrix<float>(prompt.rows, prompt.tap_count * prompt.tap_width);
  device.copy(rows, {values.data(), rows.rows, rows.cols});
  device.wait();

  Taps taps = prompt.taps();
  taps.data = rows.data;
  taps.type = FloatType::kF32;
  taps.on_device = true;
  taps.stream = nullptr;  // CUDA's default stream
  Request request = tested.drafter.open();
  if (GetParam() == DeviceKind::kCpu) {
    EXPECT_THAT([&] { request.extend(taps); }, refuses_with("on a GPU", "CPU"));
    return;
  }
  request.extend(taps);
  EXPECT_TRUE(identical(propose_one(tested.drafter, request, prompt.anchor), draft_alone(tested.drafter, prompt)));

  std::vector<float> packed(values.size());
  pack(taps, reinterpret_cast<std::byte*>(packed.data()));
  EXPECT_EQ(packed, values);
  taps.data = values.data();
  EXPECT_THAT([&] { request.extend(taps); }, refuses_with("the host's"));
}

TEST_P(DrafterTaps, ConfirmingLessForgetsCachedAndWaitingRows) {
  const TinyModel model;
  TestedDrafter tested(model, GetParam());
  LocalDrafter& drafter = tested.drafter;
  const Prompt prompt(model, 12);
  const Prompt detour(model, 70, 1);
  for (const bool cached : {true, false}) {
    const RequestId request = drafter.open_request({});
    drafter.extend_request(request, prompt.taps(0, 4));
    drafter.extend_request(request, detour.taps());
    if (cached) drafter.propose({}, {});
    EXPECT_THAT([&] { drafter.confirm_request(request, 75); }, refuses_with("75 positions", "at most 74"));
    drafter.confirm_request(request, 4);
    drafter.extend_request(request, prompt.taps(4, 8));
    EXPECT_TRUE(tested.judge.accepts(drafter.propose_for({&request, 1}, {&prompt.anchor, 1}).at(0), prompt)) << cached;
    drafter.close_request(request);
  }
}

}  // namespace
}  // namespace dspark::test
