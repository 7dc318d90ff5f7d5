#pragma once

#include <cuda.h>

#include "base/bf16.h"
#include "kernels/matrix.h"

namespace dspark::cuda::hopper {

/// TMA delivers matrices as slabs: rows of 128 bytes, swizzled as wgmma expects them.
inline constexpr int kSlabRows = 64;
inline constexpr int kSlabColumns = 64;
inline constexpr int kSlabRowBytes = 128;

/// `count` matrices like `first`, each `stride` values after the one before.
struct MatrixStack {
  Matrix<const Bf16> first;
  int count = 1;
  int64_t stride = 0;
};

/// For copies of `rows` rows of one slab of each of `matrices` matrices. What lies outside a matrix arrives as zeros.
CUtensorMap make_tensor_map(const MatrixStack& stack, int rows, int matrices = 1);

/// For copies of `slabs` consecutive slabs, whose corner is (0, row, slab). The width is a multiple of a slab's.
CUtensorMap map_slabs(Matrix<const Bf16> matrix, int slabs);

}  // namespace dspark::cuda::hopper
