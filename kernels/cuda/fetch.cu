// A kernel rather than a copy node: it can read its size.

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

}  // namespace

void fetch(const Stream& stream, void* to, const void* from, const int32_t* size) {
  launch(stream, fetch_kernel, {dim3(kBlocks), kThreads}, static_cast<uint4*>(to), static_cast<const uint4*>(from),
         size);
}

}  // namespace dspark::cuda
