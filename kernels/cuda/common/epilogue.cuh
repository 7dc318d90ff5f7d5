#pragma once

// The epilogue of a reduction, which every transport shares. One block takes one row and keeps it in registers.

#include <algorithm>
#include <type_traits>

#include "kernels/cuda/common/block_sum.cuh"
#include "kernels/cuda/common/ptx.cuh"
#include "kernels/cuda/common/quants.cuh"
#include "kernels/ops/add_norm.h"

namespace dspark::cuda {

inline constexpr int kMaxRowThreads = 1024;

constexpr int row_threads(int width) {
  const int threads = round_up(width / kVectorWidth, kWarpSize);
  return threads < kMaxRowThreads ? threads : kMaxRowThreads;
}

/// Calls `launcher` with the number of vectors that a thread holds of such a row, as a compile-time constant.
template <class Launcher>
void with_vectors_per_thread(int width, Launcher launcher) {
  if (width <= kMaxRowThreads * kVectorWidth) {
    launcher(std::integral_constant<int, 1>{});
  } else {
    launcher(std::integral_constant<int, kMaxNormWidth / (kMaxRowThreads * kVectorWidth)>{});
  }
}

/// The weights that stream past push a norm weight out of the caches between rounds, so ask for it early.
__device__ inline void prefetch_norm_weight(const Epilogue& epilogue) {
  const auto col = static_cast<int>(threadIdx.x) * kVectorWidth;
  if (col < epilogue.out.cols) prefetch_to_l2(epilogue.norm.weight + col);
}

__device__ inline float inverse_rms(float squares, const Norm& norm) {
  return rsqrtf(squares / static_cast<float>(norm.width) + norm.epsilon);
}

/// `sum_of(i)` gives vector i of the row's sum, and may wait for other ranks. Synchronises the block once.
template <int kVectors, class Sum>
__device__ void finish_row(const Epilogue& epilogue, int row, Sum sum_of) {
  Floats values[kVectors]{};
  float squares = 0;
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    const auto index = static_cast<int>(v * blockDim.x + threadIdx.x);
    const int col = index * kVectorWidth;
    if (col >= epilogue.out.cols) break;
    // Loaded first, so that they arrive while the sum does.
    const Vector weight = load_vector(epilogue.norm.weight + col);
    const bool adds = epilogue.residual && !epilogue.starts_residual;
    const Vector residual = adds ? load_vector(epilogue.residual.row(row) + col) : Vector{};

    const Floats total = Floats::of(sum_of(index)) + Floats::of(residual);
    if (epilogue.residual) store_vector(epilogue.residual.row(row) + col, total.rounded());
    squares += total.dot(total);
    values[v] = total * Floats::of(weight);
  }
  const float scale = inverse_rms(block_sum(squares), epilogue.norm);
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    const int col = static_cast<int>(v * blockDim.x + threadIdx.x) * kVectorWidth;
    store_activation(epilogue.out, row, col, values[v] * scale);
  }
}

}  // namespace dspark::cuda
