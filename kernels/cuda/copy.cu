// Copies as kernels. Unlike a graph's copy node, a kernel can read its size, and can overlap its neighbours.

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kBlocks = 8;
constexpr int kThreads = 256;

__global__ void fetch_kernel(uint4* to, const uint4* from, const int32_t* size) {
  wait_for_predecessor();
  const unsigned count = *size / sizeof(uint4);
  for (unsigned i = blockIdx.x * kThreads + threadIdx.x; i < count; i += kBlocks * kThreads) to[i] = from[i];
  __threadfence();  // later kernels may read the plan without waiting
}

__global__ void copy_kernel(Matrix<uint64_t> to, Matrix<const uint64_t> from) {
  begin_short_kernel();
  const auto col = static_cast<int>(blockIdx.y * kThreads + threadIdx.x);
  if (col < from.cols) to.row(blockIdx.x)[col] = from.row(blockIdx.x)[col];
}

}  // namespace

void copy(const Stream& stream, Matrix<uint64_t> to, Matrix<const uint64_t> from) {
  launch(stream, copy_kernel, {dim3(from.rows, ceil_div(from.cols, kThreads)), kThreads}, to, from);
}

void fetch(const Stream& stream, void* to, const void* from, const int32_t* size) {
  launch(stream, fetch_kernel, {dim3(kBlocks), kThreads}, static_cast<uint4*>(to), static_cast<const uint4*>(from),
         size);
}

}  // namespace dspark::cuda
