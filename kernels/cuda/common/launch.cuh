#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/common/api.h"
#include "kernels/cuda/common/stream.h"
#include "kernels/matrix.h"

namespace dspark::cuda {

inline constexpr int kWarpSize = 32;

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  /// Blocks along x that can read each other's shared memory.
  int cluster = 1;
  /// Whether blocks wait for each other, so that CUDA must run them all together or refuse.
  bool all_at_once = false;
};

/// A thread for each vector of a matrix: blockIdx.x is the row, and blockIdx.y a span of its columns.
inline Grid grid_of_vectors(int rows, int cols, int threads) {
  return {dim3(rows, ceil_div(cols, threads * kVectorWidth)), threads};
}

/// In such a grid, where the thread's vector begins.
__device__ inline int own_column() { return static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * kVectorWidth; }

// Programmatic dependent launch (PDL): a kernel may start before its predecessor ends. Until `wait_for_predecessor`, it
// may read only weights and the round's plan, whose writers never let a successor start early. That excludes the plan's
// candidates, which the heads write. Every kernel started by `launch` calls it, so that the end of one implies the end
// of all before it.

__device__ inline void wait_for_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// The next kernel starts once one thread of every block has called this, or left.
__device__ inline void let_successor_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// For a short kernel: the next GEMM can fetch its first weights meanwhile.
__device__ inline void begin_short_kernel() {
  let_successor_start();
  wait_for_predecessor();
}

/// Launches a kernel that may overlap its predecessor, inside or outside a graph.
template <class... Params, class... Args>
void launch(const Stream& stream, void (*kernel)(Params...), const Grid& grid, const Args&... args) {
  constexpr int kUnaskedSharedBytes = 48 << 10;
  if (grid.shared_bytes > kUnaskedSharedBytes) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, stream.max_shared_bytes),
          "grant shared memory");
  }
  cudaLaunchAttribute attributes[3]{};
  cudaLaunchConfig_t config{.gridDim = grid.blocks,
                            .blockDim = dim3(grid.threads),
                            .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
                            .stream = stream.handle,
                            .attrs = attributes};
  if (grid.all_at_once) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
  }
  if (stream.dependent_launch) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  check(cudaLaunchKernelEx(&config, kernel, args...), "launch a kernel");
}

}  // namespace dspark::cuda
