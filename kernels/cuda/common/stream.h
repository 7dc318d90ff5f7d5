#pragma once

#include <cuda_runtime_api.h>

namespace dspark::cuda {

/// Where kernels are launched, and all that their choice may depend on.
struct Stream {
  cudaStream_t handle = nullptr;
  int sm_count = 0;
  int max_shared_bytes = 0;
  /// Whether a kernel may start before the one ahead of it has ended.
  bool dependent_launch = false;
  /// Whether the kernels of hopper/ are used.
  bool hopper = false;
  /// Whether the order of a sum must not depend on the other rows.
  bool batch_invariant = false;
};

}  // namespace dspark::cuda
