#include "runtime/tap_stage.h"

#include "base/parallel.h"

namespace dspark {

TapStage::TapStage(Matrix<Bf16> rows, Device& device, int threads)
    : rows_(rows),
      device_(device),
      threads_(threads),
      arena_(device, Memory::kHost),
      host_rows_(device.kind() == DeviceKind::kCpu ? rows : arena_.matrix<Bf16>(rows.rows, rows.cols)) {}

void TapStage::put(const Taps& taps, Range source, int first) {
  const Range target{first, first + source.size()};
  const int tap_room = padded(taps.width);
  if (taps.on_device) {
    const Matrix<const Bf16> all{static_cast<const Bf16*>(taps.data), taps.rows, taps.taps * taps.width, taps.stride()};
    // Without padding between them, the taps go in one copy.
    const int width = tap_room == taps.width ? all.cols : taps.width;
    for (int piece = 0; piece < all.cols / width; ++piece) {
      device_.copy(rows_.row_range(target).columns({piece * tap_room, piece * tap_room + width}),
                   all.row_range(source).columns({piece * width, (piece + 1) * width}));
    }
    return;
  }

  // A round's few rows are copied before a sleeping thread would wake.
  constexpr int kRowsWorthThreads = 64;
  parallel_for(source.size() >= kRowsWorthThreads ? threads_ : 1, source.size(), [&](int64_t i) {
    for (int tap = 0; tap < taps.taps; ++tap) {
      const int64_t offset = (source.begin + i) * taps.stride() + int64_t{tap} * taps.width;
      convert_to_bf16(static_cast<const std::byte*>(taps.data) + offset * size_of(taps.type), taps.type,
                      {host_rows_.row(first + i) + tap * tap_room, static_cast<size_t>(taps.width)});
    }
  });
  if (host_rows_.data != rows_.data) device_.copy(rows_.row_range(target), host_rows_.row_range(target));
}

}  // namespace dspark
