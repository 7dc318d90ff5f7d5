#include "runtime/drafter/packed_taps.h"

#include <cstring>

#include "kernels/caller_gpu.h"

namespace dspark {

void pack(const Taps& taps, std::byte* to) {
  if (taps.on_device) {
    download_taps(taps, to);
    return;
  }
  const int64_t bytes = packed_row_bytes(taps);
  for (int row = 0; row < taps.rows; ++row) std::memcpy(to + row * bytes, row_range(taps, {row, row + 1}).data, bytes);
}

}  // namespace dspark
