#include "collectives/cuda/add_rows.h"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/vector.cuh"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void add_rows_kernel(const Matrix<const Bf16> terms, Bf16* out) {
  wait_for_predecessor();
  const auto col = static_cast<int>(blockIdx.x * kThreads + threadIdx.x) * kVectorWidth;
  if (col >= terms.cols) return;
  Floats total = Floats::of(load_vector(terms.data + col));
  for (int row = 1; row < terms.rows; ++row) total = total + Floats::of(load_vector(terms.row(row) + col));
  store_vector(out + col, total.rounded());
}

}  // namespace

void add_rows(const Stream& stream, Matrix<const Bf16> terms, Bf16* out) {
  launch(stream, add_rows_kernel, {dim3(ceil_div(terms.cols, kThreads * kVectorWidth)), kThreads}, terms, out);
}

}  // namespace dspark::cuda
