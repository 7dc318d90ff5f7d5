#pragma once

#include <cuda_runtime_api.h>

namespace dspark::cuda {

/// Throws a RunError that says what was being done.
void check(cudaError_t status, const char* action);

}  // namespace dspark::cuda
