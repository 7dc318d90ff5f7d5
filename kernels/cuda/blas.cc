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

auto describe(cudaDataType type, int rows, int cols, int64_t stride, int32_t groups, int64_t group_stride) {
  cublasLtMatrixLayout_t raw = nullptr;
  check(cublasLtMatrixLayoutCreate(&raw, type, cols, rows, stride), "describe a matrix");
  Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy> layout(raw);
  if (groups > 1) {
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, groups);
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, group_stride);
  }
  return layout;
}

/// The library that is loaded, such as PyTorch's, may be older than the headers.
bool has_block_scales() { return CUBLAS_VERSION >= 120900 && cublasLtGetVersion() >= 120900; }

template <class Gemm>
void set_scales([[maybe_unused]] const Gemm& gemm, [[maybe_unused]] const void* of_weight,
                [[maybe_unused]] const void* of_input) {
#if CUBLAS_VERSION >= 120900
  const auto put = [&](auto key, auto value) { set(cublasLtMatmulDescSetAttribute, gemm, key, value); };
  put(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F});
  put(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, of_weight);
  put(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F});
  put(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, of_input);
#endif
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
}

Blas::Plan Blas::make_plan(const Linear& op) const {
  const Weight& w = op.weight;
  const cudaDataType type = w.is_quantised() ? CUDA_R_8F_E4M3 : CUDA_R_16BF;
  const int inputs = w.is_quantised() ? w.row_bytes() : w.inputs;
  cublasLtMatmulDesc_t gemm = nullptr;
  check(cublasLtMatmulDescCreate(&gemm, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a GEMM");
  Plan plan{.gemm = Gemm(gemm),
            .weight = describe(type, w.outputs, inputs, inputs, w.groups, int64_t{w.group_rows} * inputs),
            .in = describe(type, op.in.rows, inputs, w.is_quantised() ? inputs : op.in.stride, w.groups,
                           op.in_group_stride()),
            .out = describe(CUDA_R_16BF, op.in.rows, w.outputs, op.out.stride, w.groups, op.out_group_stride())};
  set(cublasLtMatmulDescSetAttribute, plan.gemm, CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T});
  if (w.is_quantised()) set_scales(plan.gemm, op.weight.scales, op.weight.scales);

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle_.get(), gemm, plan.weight.get(), plan.in.get(), plan.out.get(),
                                     plan.out.get(), make_preference().get(), 1, &best, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "choose an algorithm");
  if (found > 0) plan.algorithm = best.algo;
  return plan;
}

const Blas::Plan& Blas::plan_for(const Linear& op) {
  const Weight& w = op.weight;
  const std::array<int64_t, 10> key{
      w.outputs,   w.inputs,     bits_per_value(w.format), w.groups, w.group_rows, op.in.rows, op.in.cols, op.in.stride,
      op.out.cols, op.out.stride};
  const auto found = plans_.find(key);
  return found != plans_.end() ? found->second : plans_.emplace(key, make_plan(op)).first->second;
}

bool Blas::can_run(const Linear& op) {
  const Weight& w = op.weight;
  if (!w.is_quantised()) return true;
  const bool dense_scales = op.in.rows % 4 == 0 && (!op.reads_quants() || op.in.fp8.scales.stride == op.in.rows);
  const bool whole_input = w.groups == 1 && op.in_group_stride() == 0;
  return has_block_scales() && w.format == WeightFormat::kFp8 && w.tiled && whole_input && dense_scales &&
         plan_for(op).algorithm;
}

void Blas::run(const Linear& op) {
  const Plan& plan = plan_for(op);
  if (!plan.algorithm) fail("cuBLASLt has no algorithm for {} rows of {}", op.in.rows, op.weight.name);
  const void* in = op.in.data;
  if (op.weight.is_quantised()) {
    if (!op.reads_quants()) fail("cuBLASLt was given no FP8 input for {}", op.weight.name);
    in = op.in.fp8.quants.data;
    set_scales(plan.gemm, op.weight.scales, op.in.fp8.scales.data);
  }
  const float one = 1;
  const float zero = 0;
  check(cublasLtMatmul(handle_.get(), plan.gemm.get(), &one, op.weight.data, plan.weight.get(), in, plan.in.get(),
                       &zero, op.out.data, plan.out.get(), op.out.data, plan.out.get(), &*plan.algorithm, workspace_,
                       kWorkspaceBytes, stream_),
        "multiply");
}

}  // namespace dspark::cuda
