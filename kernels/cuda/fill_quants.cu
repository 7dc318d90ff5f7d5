#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/cuda_device.h"
#include "kernels/ops/fill_quants.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 128;

// It writes weights, so it never lets its successor start early.
__global__ void fill_quants_kernel(const __grid_constant__ FillQuants op) {
  wait_for_predecessor();
  const int64_t row = blockIdx.x;
  for (auto col = static_cast<int>(threadIdx.x); col < op.out.cols; col += kThreads) {
    op.out.row(row)[col] = op.word(row * op.out.cols + col);
  }
}

}  // namespace

void CudaDevice::fill_quants(const FillQuants& op) {
  launch(stream_, fill_quants_kernel, {dim3(op.out.rows), kThreads}, op);
}

}  // namespace dspark::cuda
