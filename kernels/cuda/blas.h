#pragma once

#include <cublasLt.h>

#include <array>
#include <cstddef>
#include <map>
#include <optional>

#include "kernels/cuda/common/api.h"
#include "kernels/ops/linear.h"

namespace dspark::cuda {

/// GEMMs of many rows, by cuBLASLt. Its heuristic picks each shape's algorithm, never a timing, so runs repeat.
class Blas {
 public:
  static constexpr int64_t kWorkspaceBytes = 32 << 20;

  /// `workspace` is device memory of kWorkspaceBytes.
  Blas(cudaStream_t stream, void* workspace);

  /// True of bf16. Of the rest it takes only FP8 in tiles, on Hopper, and not in every shape.
  bool can_run(const Linear& op);
  /// An FP8 GEMM's input must be given as quantised values.
  void run(const Linear& op);

 private:
  using Gemm = Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
  using Layout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Gemm gemm;
    Layout weight;
    Layout in;
    Layout out;
    std::optional<cublasLtMatmulAlgo_t> algorithm;
  };

  Plan make_plan(const Linear& op) const;
  const Plan& plan_for(const Linear& op);

  cudaStream_t stream_;
  void* workspace_;
  Handle<cublasLtHandle_t, cublasLtDestroy> handle_;

  /// By every size and stride of an operation.
  std::map<std::array<int64_t, 10>, Plan> plans_;
};

}  // namespace dspark::cuda
