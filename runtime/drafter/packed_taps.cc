#include "runtime/drafter/packed_taps.h"

#include <algorithm>
#include <cstring>

#include "kernels/caller_gpu.h"

namespace dspark {

GatherTaps gathering(std::span<const Taps> arrays, Range rows, Matrix<Bf16> out) {
  GatherTaps op{.width = arrays.front().width, .out = out.first_rows(rows.size())};
  std::ranges::transform(arrays, op.sources.begin(), [&](const Taps& taps) {
    return GatherTaps::Source{row_range(taps, rows).data, taps.stride(), taps.taps, taps.type};
  });
  return op;
}

void pack(const Taps& taps, std::byte* to) {
  if (taps.on_device) {
    download_taps(taps, to);
    return;
  }
  const int64_t bytes = packed_row_bytes(taps);
  for (int row = 0; row < taps.rows; ++row) std::memcpy(to + row * bytes, row_range(taps, {row, row + 1}).data, bytes);
}

}  // namespace dspark
