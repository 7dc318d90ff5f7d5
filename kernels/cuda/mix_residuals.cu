// One block takes one row. It scores all the candidates at one barrier, and then reads them again, from the cache.

#include "kernels/cuda/common/epilogue.cuh"
#include "kernels/cuda/cuda_device.h"
#include "kernels/ops/mix_residuals.h"

namespace dspark::cuda {
namespace {

/// Calls `visit(index, column)` for each of a thread's vectors.
template <int kVectors, class Visit>
__device__ void for_each_vector(int width, Visit visit) {
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    const int col = static_cast<int>(v * blockDim.x + threadIdx.x) * kVectorWidth;
    if (col < width) visit(v, col);
  }
}

/// What each warp finds in its part of a candidate.
struct WarpSums {
  float along_query[kWarpSize];
  float squares[kWarpSize];

  /// The whole warp must call it.
  __device__ float score(const Norm& norm) const {
    const bool written = lane() < static_cast<int>(blockDim.x) / kWarpSize;
    return warp_sum(written ? along_query[lane()] : 0) * inverse_rms(warp_sum(written ? squares[lane()] : 0), norm);
  }
};

template <int kVectors>
__global__ __launch_bounds__(kMaxRowThreads) void mix_residuals_kernel(const MixResiduals op) {
  extern __shared__ WarpSums sums[];  // [candidates]
  const auto row = static_cast<int>(blockIdx.x);
  const int width = op.sum.cols;
  Floats query[kVectors];
  for_each_vector<kVectors>(width, [&](int v, int col) {
    query[v] = Floats::of(load_vector(op.query.row(0) + col)) * Floats::of(load_vector(op.query.row(1) + col));
  });
  prefetch_norm_weight(op.epilogue);
  begin_short_kernel();

  for_each_vector<kVectors>(width, [&](int /*v*/, int col) {
    Bf16* residual = op.epilogue.residual.row(row) + col;
    const Vector before = op.epilogue.starts_residual ? Vector{} : load_vector(residual);
    store_vector(residual, (Floats::of(before) + Floats::of(load_vector(op.sum.row(row) + col))).rounded());
  });

#pragma unroll 3
  for (int c = 0; c < op.candidates(); ++c) {
    float along_query = 0;
    float squares = 0;
    for_each_vector<kVectors>(width, [&](int v, int col) {
      const Floats candidate = Floats::of(load_vector(op.candidate(row, c) + col));
      along_query += candidate.dot(query[v]);
      squares += candidate.dot(candidate);
    });
    along_query = warp_sum(along_query);
    squares = warp_sum(squares);
    if (lane() != 0) continue;
    sums[c].along_query[warp()] = along_query;
    sums[c].squares[warp()] = squares;
  }
  __syncthreads();

  // The softmax is a running one, as in attention.
  Floats mixed[kVectors] = {};
  float highest = -INFINITY;
  float total = 0;
  for (int c = 0; c < op.candidates(); ++c) {
    const float score = sums[c].score(op.epilogue.norm);
    const float fading = __expf(highest - fmaxf(highest, score));
    highest = fmaxf(highest, score);
    const float weight = __expf(score - highest);
    total = total * fading + weight;
    for_each_vector<kVectors>(width, [&](int v, int col) {
      mixed[v] = mixed[v] * fading + Floats::of(load_vector(op.candidate(row, c) + col)) * weight;
    });
  }
  for_each_vector<kVectors>(
      width, [&](int v, int col) { store_vector(op.mixed.row(row) + col, (mixed[v] * (1 / total)).rounded()); });
  // Each thread reads back its own vectors.
  finish_row<kVectors>(op.last_step().epilogue, row,
                       [&](int i) { return load_vector(op.mixed.row(row) + i * kVectorWidth); });
}

}  // namespace

void CudaDevice::run(const MixResiduals& op) {
  const Grid grid{dim3(op.sum.rows), row_threads(op.sum.cols), op.candidates() * int{sizeof(WarpSums)}};
  with_vectors_per_thread(op.sum.cols,
                          [&](auto vectors) { launch(stream_, mix_residuals_kernel<vectors()>, grid, op); });
}

}  // namespace dspark::cuda
