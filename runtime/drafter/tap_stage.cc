#include "runtime/drafter/tap_stage.h"

#include "base/error.h"
#include "kernels/caller_gpu.h"
#include "runtime/drafter/packed_taps.h"

namespace dspark {

void check_reachable(const Taps& taps, const Device& device, const char* what) {
  if (!taps.on_device || taps.rows == 0) return;
  if (device.kind() == DeviceKind::kCuda) {
    check_gpu_holds(device, taps.data, what);
  } else if (taps.stream) {
    refuse("{} are on a GPU, but the drafter is on the CPU; copy them to the host", what);
  }
}

TapStage::TapStage(Matrix<Bf16> rows, Device& device, int threads)
    : rows_(rows),
      device_(device),
      threads_(threads),
      arena_(device, Memory::kHost),
      host_rows_(device.kind() == DeviceKind::kCpu ? rows : arena_.matrix<Bf16>(rows.rows, rows.cols)) {}

void TapStage::put(const Taps& taps, Range source, int first) {
  const Range target{first, first + source.size()};
  const auto gather_to = [&](Matrix<Bf16> rows) { return gathering({&taps, 1}, source, rows.row_range(target)); };
  if (!taps.on_device || device_.kind() == DeviceKind::kCpu) {
    gather_taps(gather_to(host_rows_), threads_);
    if (host_rows_.data != rows_.data) device_.copy(rows_.row_range(target), host_rows_.row_range(target));
  } else if (taps.stream) {
    enqueue_in_order_of(*taps.stream, device_, [&] { device_.run(gather_to(rows_)); });
  } else {
    device_.run(gather_to(rows_));
  }
}

}  // namespace dspark
