#pragma once

#include <cublasLt.h>

#include <array>
#include <cstddef>
#include <map>
#include <span>

#include "kernels/cuda/handle.h"
#include "kernels/linear.h"

namespace dspark::cuda {

/// Products of many rows, by cuBLASLt. Its heuristic picks each shape's algorithm, never a timing, so runs repeat.
class Blas {
 public:
  static constexpr int64_t kWorkspaceBytes = 32 << 20;

  /// `workspace` is device memory of kWorkspaceBytes.
  Blas(cudaStream_t stream, void* workspace);

  void run(const Linear& op);

 private:
  using Layout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Layout weight;
    Layout in;
    Layout out;
    cublasLtMatmulAlgo_t algorithm{};
  };

  Plan make_plan(const Linear& op) const;

  cudaStream_t stream_;
  void* workspace_;
  Handle<cublasLtHandle_t, cublasLtDestroy> handle_;
  Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product_;
  /// By every size and stride of an operation.
  std::map<std::array<int64_t, 9>, Plan> plans_;
};

}  // namespace dspark::cuda
