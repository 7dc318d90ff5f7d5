// The steps that make a GEMM's input value by value. A thread takes a vector.

#include "kernels/cuda/common/gated.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/quants.cuh"
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;

template <class Value>
__device__ void write_each_vector(const Activation<Bf16>& out, Value value_at) {
  begin_short_kernel();
  const auto row = static_cast<int>(blockIdx.x);
  const int col = own_column();
  store_activation(out, row, col, Floats::of(col < out.cols ? value_at(row, col) : Vector{}));
}

__global__ void gate_kernel(const GateFunction function, const Matrix<const Bf16> gate_up, const Activation<Bf16> out) {
  write_each_vector(out, [&](int row, int col) {
    const Bf16* gates = gate_up.row(row) + col;
    return gated(function, load_vector(gates), load_vector(gates + out.cols));
  });
}

__global__ void quantise_kernel(const Quantise op) {
  write_each_vector({Matrix<Bf16>{nullptr, op.in.rows, op.in.cols}, op.out},
                    [&](int row, int col) { return load_vector(op.in.row(row) + col); });
}

}  // namespace

void gate(const Stream& stream, GateFunction function, Matrix<const Bf16> gate_up, const Activation<Bf16>& out) {
  launch(stream, gate_kernel, grid_of_vectors(out.rows, out.cols, kThreads), function, gate_up, out);
}

void CudaDevice::run(const Quantise& op) {
  launch(stream_, quantise_kernel, grid_of_vectors(op.in.rows, op.in.cols, kThreads), op);
}

}  // namespace dspark::cuda
