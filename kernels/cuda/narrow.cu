#include <cuda_fp16.h>

#include "kernels/caller_gpu.h"
#include "kernels/cuda/common/api.h"
#include "kernels/cuda/cuda_device.h"

namespace dspark {
namespace {

constexpr int kThreads = 256;

template <class Float>
__global__ void narrow_kernel(const Matrix<Bf16> to, const Float* from, const int64_t stride) {
  const auto col = static_cast<int>(blockIdx.y * kThreads + threadIdx.x);
  if (col < to.cols) to.row(blockIdx.x)[col] = to_bf16(static_cast<float>(from[blockIdx.x * stride + col]));
}

}  // namespace

void narrow(Device& gpu, Matrix<Bf16> to, const void* from, FloatType type, int64_t stride) {
  const dim3 grid(to.rows, ceil_div(to.cols, kThreads));
  cudaStream_t stream = dynamic_cast<cuda::CudaDevice&>(gpu).stream().handle;
  switch (type) {
    case FloatType::kBf16:
      gpu.copy(to, {static_cast<const Bf16*>(from), to.rows, to.cols, stride});
      return;
    case FloatType::kF16:
      narrow_kernel<<<grid, kThreads, 0, stream>>>(to, static_cast<const __half*>(from), stride);
      break;
    case FloatType::kF32:
      narrow_kernel<<<grid, kThreads, 0, stream>>>(to, static_cast<const float*>(from), stride);
      break;
  }
  cuda::check(cudaGetLastError(), "round to bf16");
}

}  // namespace dspark
