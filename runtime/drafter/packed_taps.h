#pragma once

#include <cstddef>
#include <span>

#include "base/float_types.h"
#include "base/integers.h"
#include "kernels/ops/gather_taps.h"

// For those who move taps elsewhere, with no gaps between their rows.
namespace dspark {

inline int64_t packed_row_bytes(const Taps& taps) { return int64_t{taps.taps} * taps.width * size_of(taps.type); }
inline int64_t packed_bytes(const Taps& taps) { return taps.rows * packed_row_bytes(taps); }

inline Taps row_range(Taps taps, Range rows) {
  taps.data = static_cast<const std::byte*>(taps.data) + rows.begin * taps.stride() * size_of(taps.type);
  taps.rows = rows.size();
  return taps;
}

/// The operation that takes these rows of the arrays to the first rows of `out`.
GatherTaps gathering(std::span<const Taps> arrays, Range rows, Matrix<Bf16> out);

/// Copies `packed_bytes(taps)` to the host. Taps on the device are taken to be on a GPU.
void pack(const Taps& taps, std::byte* to);

}  // namespace dspark
