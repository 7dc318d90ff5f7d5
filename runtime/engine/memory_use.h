#pragma once

#include <cstdint>

namespace dspark {

/// One rank's device memory, in bytes.
struct MemoryUse {
  int64_t weights = 0;
  int64_t cache = 0;
  int64_t workspace = 0;
  /// All that the GPU reports in use, the CUDA context and other processes included. 0 on the CPU.
  int64_t measured = 0;

  int64_t total() const { return weights + cache + workspace; }
};

}  // namespace dspark
