#pragma once

#include "kernels/cuda/common/quants.cuh"
#include "kernels/cuda/hopper/tma.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/ops/mla_attention.h"

namespace dspark::cuda::hopper {

inline constexpr int kSlabs = kMaxGpuCacheRowWidth / kSlabColumns;

/// A page of cache rows, or a tile of queries, in shared memory. Its methods are for the block's first warpgroup.
struct Page {
  static constexpr int kRuns = kMaxGpuLatentWidth / kScaleRun;
  /// An FP8 page arrives as a slab of quantised values for each run, and one that starts with the scales.
  static constexpr int kQuantSlabs = kRuns + 1;

  Slab slabs[kSlabs];

  __device__ Slab& quants() { return slabs[0]; }
  __device__ Slab& probabilities() { return slabs[kSlabs - 1]; }
  __device__ Vector& at(int row, int vector) { return slabs[vector / 8].at(row, vector % 8); }

  /// Turns an FP8 page into a bf16 one, in place. A row stays within its own rows of the slabs, so half a warp can take
  /// it with no regard to the others.
  __device__ void widen() {
    const int part = lane() % kLanesPerRun;
#pragma unroll 1
    for (auto row = static_cast<int>(threadIdx.x / kLanesPerRun); row < kPageSize;
         row += kWarpgroupSize / kLanesPerRun) {
      const Vector scales = slabs[kRuns].at(row, 0);
      uint2 runs[kRuns];
#pragma unroll
      for (int run = 0; run < kRuns; ++run)
        runs[run] = reinterpret_cast<uint2*>(&slabs[run].at(row, part / 2))[part % 2];
      __syncwarp();
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const uint32_t scale = run == 0 ? scales.x : run == 1 ? scales.y : run == 2 ? scales.z : scales.w;
        at(row, run * kLanesPerRun + part) = decode_cached(runs[run], __uint_as_float(scale));
      }
    }
    fence_for_async_readers();
    sync_team(kWarpgroupSize);
  }

  /// A weight of zero does not cancel a NaN, so the values past a request's end must go.
  __device__ void clear_values_from(int first_row) {
    constexpr int kVectorsPerRow = kMaxGpuLatentWidth / kVectorWidth;
#pragma unroll 1
    for (auto i = static_cast<int>(first_row * kVectorsPerRow + threadIdx.x); i < kPageSize * kVectorsPerRow;
         i += kWarpgroupSize) {
      at(i / kVectorsPerRow, i % kVectorsPerRow) = {};
    }
  }
};

}  // namespace dspark::cuda::hopper
