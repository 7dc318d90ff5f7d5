// cuBLASLt is column-major, so it computes out^T = W in^T, and each row-major matrix is described as its transpose.

#include "kernels/cuda/blas.h"

#include "base/error.h"

namespace dspark::cuda {
namespace {

void check(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed to {}: {}", action, cublasLtGetStatusString(status));
}

template <class Setter, class Object, class Attribute, class Value>
void set(Setter setter, const Object& object, Attribute attribute, Value value) {
  check(setter(object.get(), attribute, &value, sizeof value), "set an attribute");
}

auto describe(int rows, int cols, int64_t stride, int32_t groups, int64_t group_stride) {
  cublasLtMatrixLayout_t raw = nullptr;
  check(cublasLtMatrixLayoutCreate(&raw, CUDA_R_16BF, cols, rows, stride), "describe a matrix");
  Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy> layout(raw);
  if (groups > 1) {
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, groups);
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, group_stride);
  }
  return layout;
}

auto make_preference() {
  cublasLtMatmulPreference_t raw = nullptr;
  check(cublasLtMatmulPreferenceCreate(&raw), "make a preference");
  Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference(raw);
  const auto prefer = [&](auto key, auto value) { set(cublasLtMatmulPreferenceSetAttribute, preference, key, value); };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{Blas::kWorkspaceBytes});
  // The other ways to split the inputs add their parts in bf16.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto key : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                         CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(key, uint32_t{kVectorWidth * sizeof(Bf16)});
  }
  return preference;
}

}  // namespace

Blas::Blas(cudaStream_t stream, void* workspace) : stream_(stream), workspace_(workspace) {
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle), "start");
  handle_.reset(handle);
  cublasLtMatmulDesc_t product = nullptr;
  check(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
  product_.reset(product);
  set(cublasLtMatmulDescSetAttribute, product_, CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T});
}

Blas::Plan Blas::make_plan(const Linear& op) const {
  const Weight& w = op.weight;
  Plan plan{.weight = describe(w.outputs, w.inputs, w.inputs, w.groups, w.group_stride),
            .in = describe(op.in.rows, w.inputs, op.in.stride, w.groups, op.in_group_stride()),
            .out = describe(op.in.rows, w.outputs, op.out.stride, w.groups, op.out_group_stride())};
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(handle_.get(), product_.get(), plan.weight.get(), plan.in.get(), plan.out.get(),
                                       plan.out.get(), make_preference().get(), 1, &best, &found),
        "choose an algorithm");
  if (found == 0) fail("cuBLASLt has no algorithm for {} rows of {}", op.in.rows, w.name);
  plan.algorithm = best.algo;
  return plan;
}

void Blas::run(const Linear& op) {
  const Weight& w = op.weight;
  const std::array<int64_t, 9> key{w.outputs,  w.inputs,     w.groups,    w.group_stride, op.in.rows,
                                   op.in.cols, op.in.stride, op.out.cols, op.out.stride};
  auto found = plans_.find(key);
  if (found == plans_.end()) found = plans_.emplace(key, make_plan(op)).first;
  const Plan& plan = found->second;
  const float one = 1;
  const float zero = 0;
  check(cublasLtMatmul(handle_.get(), product_.get(), &one, w.data, plan.weight.get(), op.in.data, plan.in.get(), &zero,
                       op.out.data, plan.out.get(), op.out.data, plan.out.get(), &plan.algorithm, workspace_,
                       kWorkspaceBytes, stream_),
        "multiply");
}

}  // namespace dspark::cuda
