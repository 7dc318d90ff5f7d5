#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/vector.cuh"
#include "kernels/cuda/cuda_device.h"
#include "kernels/ops/elementwise.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;

template <class Function>
__global__ void elementwise_kernel(const Elementwise<Function> op) {
  begin_short_kernel();
  const int col = own_column();
  if (col >= op.values.cols) return;
  Bf16* values = op.values.row(blockIdx.x) + col;
  const Floats other = Floats::of(load_vector(op.other.row(blockIdx.x) + col));
  store_vector(values, Floats::of(load_vector(values)).with(other, Function()).rounded());
}

template <class Function>
void elementwise(const Stream& stream, const Elementwise<Function>& op) {
  launch(stream, elementwise_kernel<Function>, grid_of_vectors(op.values.rows, op.values.cols, kThreads), op);
}

}  // namespace

void CudaDevice::run(const Add& op) { elementwise(stream_, op); }

void CudaDevice::run(const SigmoidGate& op) { elementwise(stream_, op); }

}  // namespace dspark::cuda
