#pragma once

#include <cuda.h>

#include "base/bf16.h"
#include "kernels/cache.h"
#include "kernels/matrix.h"
#include "kernels/weight.h"

namespace dspark::cuda::hopper {

/// TMA delivers matrices as slabs: rows of 128 bytes, swizzled as wgmma expects them.
inline constexpr int kSlabRows = 64;
inline constexpr int kSlabColumns = 64;
inline constexpr int kSlabRowBytes = 128;

/// TMA does not look at what it copies, so maps count in bytes.
template <class T>
Matrix<const std::byte> as_bytes(Matrix<T> matrix) {
  return {reinterpret_cast<const std::byte*>(matrix.data), matrix.rows, matrix.cols * int{sizeof(T)},
          matrix.stride * int64_t{sizeof(T)}};
}

/// `count` matrices like `first`, each `stride` bytes after the one before.
struct MatrixStack {
  Matrix<const std::byte> first;
  int count = 1;
  int64_t stride = 0;
};

inline MatrixStack rows_of(const Weight& weight) {
  return {{weight.row(0, 0), weight.outputs, weight.row_bytes()}, weight.groups, weight.row(1, 0) - weight.row(0, 0)};
}

/// For copies of `rows` rows of one slab of each of `matrices` matrices. What lies outside a matrix arrives as zeros.
/// With `blocks`, the stack repeats for each block of a cache.
CUtensorMap make_tensor_map(const MatrixStack& stack, int rows, int matrices = 1, const CacheBlocks* blocks = nullptr);

/// For copies of `slabs` consecutive slabs, whose corner is (0, row, slab). The width is a multiple of a slab's.
CUtensorMap map_slabs(Matrix<const std::byte> matrix, int slabs, const CacheBlocks* blocks = nullptr);

}  // namespace dspark::cuda::hopper
