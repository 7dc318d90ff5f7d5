#pragma once

#include <cstddef>

#include "base/float_types.h"
#include "base/integers.h"

// For those who send taps elsewhere, with no gaps between their rows.
namespace dspark {

inline int64_t packed_row_bytes(const Taps& taps) { return int64_t{taps.taps} * taps.width * size_of(taps.type); }
inline int64_t packed_bytes(const Taps& taps) { return taps.rows * packed_row_bytes(taps); }

inline Taps row_range(Taps taps, Range rows) {
  taps.data = static_cast<const std::byte*>(taps.data) + rows.begin * taps.stride() * size_of(taps.type);
  taps.rows = rows.size();
  return taps;
}

/// Copies `packed_bytes(taps)` to the host. Taps on the device are taken to be on a GPU.
void pack(const Taps& taps, std::byte* to);

}  // namespace dspark
