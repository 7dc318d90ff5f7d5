#include <cuda_fp16.h>

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/vector.cuh"
#include "kernels/cuda/cuda_device.h"
#include "kernels/ops/gather_taps.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;

__device__ Bf16 value_at(const GatherTaps::Source& from, int col) {
  if (from.type == FloatType::kBf16) return static_cast<const Bf16*>(from.data)[col];
  return to_bf16(from.type == FloatType::kF32 ? static_cast<const float*>(from.data)[col]
                                              : __half2float(static_cast<const __half*>(from.data)[col]));
}

/// A block takes one tap of one row.
__global__ __launch_bounds__(kThreads) void gather_taps_kernel(const __grid_constant__ GatherTaps op) {
  begin_short_kernel();
  const GatherTaps::Source from = op.source(static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.y));
  Bf16* to = op.destination(static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.y));
  const bool in_vectors = from.type == FloatType::kBf16 && reinterpret_cast<uintptr_t>(from.data) % sizeof(Vector) == 0;
  const int whole = in_vectors ? op.width / kVectorWidth * kVectorWidth : 0;
#pragma unroll 4
  for (auto col = static_cast<int>(threadIdx.x) * kVectorWidth; col < whole; col += kThreads * kVectorWidth) {
    store_vector(to + col, load_vector(static_cast<const Bf16*>(from.data) + col));
  }
  for (int col = whole + static_cast<int>(threadIdx.x); col < op.width; col += kThreads) to[col] = value_at(from, col);
}

}  // namespace

void CudaDevice::run(const GatherTaps& op) {
  launch(stream_, gather_taps_kernel, {dim3(op.out.rows, op.taps()), kThreads}, op);
}

}  // namespace dspark::cuda
