// Which kernel runs each operation. The choice depends only on the shape and the GPU model.

#include <algorithm>

#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/hopper/kernels.h"
#include "kernels/cuda/hopper/linear_tiling.h"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {

bool CudaDevice::run_own_kernel(const Linear& op, bool gated) const {
  if (stream_.hopper && hopper::beats_blas(stream_, op, gated)) {
    hopper::linear(stream_, op, gated);
  } else if (op.in.rows <= kMaxFewRows) {
    few_rows_linear(stream_, op, gated);
  } else {
    return false;
  }
  return true;
}

void CudaDevice::run(const Linear& op) {
  if (!run_own_kernel(op, false)) blas_->run(op);
}

void CudaDevice::run(const GatedLinear& op) {
  if (run_own_kernel({op.in, op.weight, op.out}, true)) return;
  blas_->run({op.in, op.weight, op.scratch});
  gate(stream_, op.scratch, op.out);
}

void CudaDevice::run(const Attention& op) {
  SplitAttention split{.op = op, .parts = attention_parts_, .log_sums = attention_log_sums_};
  split.workers = std::max(1, stream_.sm_count / split.query_tiles());
  const bool published_shape =
      op.cache.latent_width == kMaxGpuLatentWidth && op.cache.row_width() == kMaxGpuCacheRowWidth;
  (stream_.hopper && published_shape ? hopper::attention : attention)(stream_, split);
  merge_attention(stream_, split);
}

void CudaDevice::run(const MarkovChain& op) {
  if (stream_.hopper && op.projection.cols == hopper::kMarkovRank) {
    hopper::markov_chain(stream_, op, markov_meeting_);
  } else {
    markov_chain(stream_, op);
  }
}

void CudaDevice::run(const AddNorm& op) { add_norm(stream_, op); }
void CudaDevice::run(const Embed& op) { embed(stream_, op); }
void CudaDevice::run(const RotateAndCache& op) { rotate_and_cache(stream_, op); }

void CudaDevice::run(const EmitDrafts& op) { emit_drafts(stream_, op); }

}  // namespace dspark::cuda
