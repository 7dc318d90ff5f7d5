#include "kernels/cuda/common/api.h"

#include "base/error.h"

namespace dspark::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that no later call is blamed for it
  fail("CUDA failed to {}: {}", action, cudaGetErrorString(status));
}

}  // namespace dspark::cuda
