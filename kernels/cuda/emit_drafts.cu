#include "kernels/cuda/common/block_team.cuh"
#include "kernels/cuda/common/ptx.cuh"
#include "kernels/cuda/cuda_device.h"
#include "kernels/ops/emit_drafts.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;

__device__ float thread_dot(const Bf16* a, const Bf16* b, int width) {
  float sum = 0;
#pragma unroll 4
  for (auto col = static_cast<int>(threadIdx.x) * kVectorWidth; col < width; col += kThreads * kVectorWidth) {
    sum += Floats::of(load_vector(a + col)).dot(Floats::of(load_vector(b + col)));
  }
  return sum;
}

__global__ __launch_bounds__(kThreads) void emit_drafts_kernel(const __grid_constant__ EmitDrafts op) {
  begin_short_kernel();
  const auto request = static_cast<int>(blockIdx.x);
  const auto draft = static_cast<int>(blockIdx.y);
  float dots = 0;
  if (op.weight != nullptr) {
    dots = block_sum(thread_dot(op.weight, op.hidden_of(request, draft), op.hidden.cols) +
                     thread_dot(op.weight + op.hidden.cols, op.previous_of(request, draft), op.embedding.cols));
  }
  op.write(BlockTeam{}, request, draft, dots);
}

}  // namespace

void CudaDevice::run(const EmitDrafts& op) {
  launch(stream_, emit_drafts_kernel, {dim3(op.requests, op.drafts()), kThreads}, op);
}

}  // namespace dspark::cuda
