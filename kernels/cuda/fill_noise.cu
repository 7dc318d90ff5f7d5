#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/vector.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;

// It may write weights, so it never lets its successor start early.
__global__ void fill_noise_kernel(const FillNoise op) {
  wait_for_predecessor();
  const int64_t row = blockIdx.x;
  for (auto col = static_cast<int>(threadIdx.x); col < op.out.cols; col += kThreads) {
    op.out.row(row)[col] = narrow(op.value(row * op.out.cols + col));
  }
}

}  // namespace

void fill_noise(const Stream& stream, const FillNoise& op) {
  launch(stream, fill_noise_kernel, {dim3(op.out.rows), kThreads}, op);
}

}  // namespace dspark::cuda
