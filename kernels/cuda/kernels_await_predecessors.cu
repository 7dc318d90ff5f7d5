#include "kernels/cuda/common/api.h"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

__global__ void probe_kernel() {}

}  // namespace

bool kernels_await_predecessors() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, probe_kernel), "find code for this GPU (see CMAKE_CUDA_ARCHITECTURES)");
  return attributes.ptxVersion >= 90;
}

}  // namespace dspark::cuda
