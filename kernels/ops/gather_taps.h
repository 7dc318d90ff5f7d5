#pragma once

#include <array>
#include <cstdint>

#include "base/bf16.h"
#include "base/float_types.h"
#include "base/host_device.h"
#include "dspark/taps.h"
#include "kernels/matrix.h"

namespace dspark {

inline constexpr int kMaxTapArrays = 16;

/// Rounds taps of any float type, from one array or several, to bf16 rows in which each has its padded width.
struct GatherTaps {
  struct Source {
    const void* data = nullptr;
    int64_t stride = 0;
    int taps = 0;
    FloatType type = FloatType::kBf16;
  };

  std::array<Source, kMaxTapArrays> sources{};
  int width = 0;
  Matrix<Bf16> out;

  constexpr int taps() const { return out.cols / padded(width); }
  constexpr Bf16* destination(int row, int tap) const { return out.row(row) + tap * padded(width); }

  /// The source of just this tap of this row.
  DSPARK_HOST_DEVICE Source source(int row, int tap) const {
    int index = 0;
    for (; tap >= sources[index].taps; ++index) tap -= sources[index].taps;
    Source one = sources[index];
    one.data = static_cast<const std::byte*>(one.data) + (row * one.stride + int64_t{tap} * width) * size_of(one.type);
    return one;
  }
};

/// On the host, whatever the device is.
void gather_taps(const GatherTaps& op, int threads);

}  // namespace dspark
