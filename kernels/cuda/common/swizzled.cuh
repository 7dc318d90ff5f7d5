#pragma once

#include "kernels/cuda/common/vector.cuh"

namespace dspark::cuda {

/// Rows in shared memory whose vectors are swizzled, to spread a column over the banks. Padding would, too, but a copy
/// whose place is not aligned as its source is takes half as much again from L2. Rows of 8 vectors lie as TMA delivers
/// them and wgmma reads them.
template <int kRows, int kVectors>
struct alignas(128) Swizzled {
  static_assert(kVectors == 4 || kVectors % 8 == 0);

  Vector rows[kRows][kVectors];

  /// A vector of row `eights` + `row`, where the first is a multiple of 8.
  __device__ Vector& at(unsigned eights, unsigned row, unsigned vector) {
    return rows[eights + row][vector ^ (kVectors < 8 ? row / 2 % 4 : row % 8)];
  }
  __device__ Vector& at(unsigned row, unsigned vector) { return at(0, row, vector); }
};

}  // namespace dspark::cuda
