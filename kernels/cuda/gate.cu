#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/vector.cuh"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void gate_kernel(const Matrix<const Bf16> gate_up, const Matrix<Bf16> out) {
  begin_short_kernel();
  const auto col = static_cast<int>(blockIdx.y * kThreads + threadIdx.x) * kVectorWidth;
  if (col >= out.cols) return;
  const Bf16* gates = gate_up.row(blockIdx.x) + col;
  const Floats gated = Floats::of(load_vector(gates)).with(Floats::of(load_vector(gates + out.cols)), silu_gate);
  store_vector(out.row(blockIdx.x) + col, gated.rounded());
}

}  // namespace

void gate(const Stream& stream, Matrix<const Bf16> gate_up, Matrix<Bf16> out) {
  launch(stream, gate_kernel, {dim3(out.rows, ceil_div(out.cols, kThreads * kVectorWidth)), kThreads}, gate_up, out);
}

}  // namespace dspark::cuda
