#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/vector.cuh"
#include "kernels/cuda/cuda_device.h"
#include "kernels/ops/embed.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void embed_kernel(const Embed op) {
  begin_short_kernel();
  const int col = own_column();
  if (col >= op.out.cols) return;
  const int32_t token = op.tokens[blockIdx.x];
  if (token == kGivenEmbedding) return;
  store_vector(op.out.row(blockIdx.x) + col,
               op.vocabulary.contains(token) ? load_vector(op.table.row(token - op.vocabulary.begin) + col) : Vector{});
}

}  // namespace

void CudaDevice::run(const Embed& op) {
  launch(stream_, embed_kernel, grid_of_vectors(op.out.rows, op.out.cols, kThreads), op);
}

}  // namespace dspark::cuda
