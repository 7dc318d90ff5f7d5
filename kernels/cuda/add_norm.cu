#include <algorithm>

#include "kernels/cuda/common/epilogue.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

template <int kVectors>
__device__ void add_norm_row(const AddNorm& op) {
  prefetch_norm_weight(op.epilogue);
  begin_short_kernel();
  const auto row = static_cast<int>(blockIdx.x);
  finish_row<kVectors>(op.epilogue, row, [&](int i) { return load_vector(op.sum.row(row) + i * kVectorWidth); });
}

template <int kVectors>
__global__ __launch_bounds__(kMaxRowThreads) void add_norm_kernel(const AddNorm op) {
  add_norm_row<kVectors>(op);
}

template <int kVectors>
__global__ __launch_bounds__(kMaxRowThreads) void norm_latents_kernel(const NormLatents op) {
  add_norm_row<kVectors>(op.only(static_cast<int>(blockIdx.y)));
}

}  // namespace

void add_norm(const Stream& stream, const AddNorm& op) {
  with_vectors_per_thread(op.sum.cols, [&](auto vectors) {
    launch(stream, add_norm_kernel<vectors()>, {dim3(op.sum.rows), row_threads(op.sum.cols)}, op);
  });
}

void norm_latents(const Stream& stream, const NormLatents& op) {
  const int widest = std::max(op.query.sum.cols, op.latent_width);
  with_vectors_per_thread(widest, [&](auto vectors) {
    launch(stream, norm_latents_kernel<vectors()>, {dim3(op.latents.rows, op.norms()), row_threads(widest)}, op);
  });
}

}  // namespace dspark::cuda
