#include "runtime/drafter/tap_stage.h"

#include "base/error.h"
#include "base/parallel.h"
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
  const Taps part = row_range(taps, source);
  const Range target{first, first + source.size()};
  if (!taps.on_device || device_.kind() == DeviceKind::kCpu) {
    put_from_host(part, target);
  } else if (taps.stream) {
    enqueue_in_order_of(*taps.stream, device_, [&] { put_from_gpu(part, target); });
  } else {
    put_from_gpu(part, target);
  }
}

void TapStage::put_from_host(const Taps& taps, Range target) {
  // A round's few rows are copied before a sleeping thread would wake.
  constexpr int kRowsWorthThreads = 64;
  parallel_for(taps.rows >= kRowsWorthThreads ? threads_ : 1, taps.rows, [&](int64_t row) {
    for (int tap = 0; tap < taps.taps; ++tap) {
      const int64_t offset = row * taps.stride() + int64_t{tap} * taps.width;
      convert_to_bf16(static_cast<const std::byte*>(taps.data) + offset * size_of(taps.type), taps.type,
                      {host_rows_.row(target.begin + row) + tap * padded(taps.width), static_cast<size_t>(taps.width)});
    }
  });
  if (host_rows_.data != rows_.data) device_.copy(rows_.row_range(target), host_rows_.row_range(target));
}

void TapStage::put_from_gpu(const Taps& taps, Range target) {
  // Without padding between them, the taps go in one copy.
  const int room = padded(taps.width);
  const int pieces = room == taps.width ? 1 : taps.taps;
  const int width = taps.taps * taps.width / pieces;
  for (int piece = 0; piece < pieces; ++piece) {
    narrow(device_, rows_.row_range(target).columns({piece * room, piece * room + width}),
           static_cast<const std::byte*>(taps.data) + piece * width * size_of(taps.type), taps.type, taps.stride());
  }
}

}  // namespace dspark
