#include "kernels/cuda/common/block_team.cuh"
#include "kernels/cuda/common/ptx.cuh"
#include "kernels/cuda/cuda_device.h"
#include "kernels/gate_function.h"
#include "kernels/ops/experts.h"

namespace dspark::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRowsAtOnce = 8;

__device__ int warp_of_grid() { return static_cast<int>(blockIdx.x) * kWarps + warp(); }

/// A warp takes one expert, for a few rows.
__global__ __launch_bounds__(kThreads) void score_kernel(const Route op) {
  begin_short_kernel();
  const int expert = warp_of_grid();
  if (expert >= op.router.rows) return;
  const auto first = static_cast<int>(blockIdx.y) * kRowsAtOnce;
  float sums[kRowsAtOnce] = {};
#pragma unroll 4
  for (int col = lane() * kVectorWidth; col < op.in.cols; col += kWarpSize * kVectorWidth) {
    const Floats weights = Floats::of(load_vector(op.router.row(expert) + col));
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
      sums[r] += weights.dot(Floats::of(load_vector(op.in.row(min(first + r, op.rows.count - 1)) + col)));
    }
  }
#pragma unroll
  for (int r = 0; r < kRowsAtOnce; ++r) {
    const float sum = warp_sum(sums[r]);
    if (lane() == r && first + r < op.rows.count) op.scores.row(first + r)[expert] = sigmoid(sum);
  }
}

/// A warp takes one row, whose candidates it keeps in registers.
__global__ __launch_bounds__(kThreads) void choose_kernel(const Route op) {
  begin_short_kernel();
  const int row = warp_of_grid();
  if (row >= op.rows.count) return;
  const float* scores = op.scores.row(row);
  Candidate candidates[kMaxExperts / kWarpSize];
#pragma unroll
  for (int i = 0; i < kMaxExperts / kWarpSize; ++i) {
    const int expert = i * kWarpSize + lane();
    candidates[i] = expert < op.router.rows ? make_candidate(scores[expert] + op.bias[expert], expert) : 0;
  }

  Choice* choices = op.choices.row(row);
  float sum = 0;
  Candidate last = ~Candidate{0};
  for (int k = 0; k < op.choices.cols; ++k) {
    Candidate best = 0;
#pragma unroll
    for (const Candidate candidate : candidates) best = candidate < last ? max(best, candidate) : best;
    last = best_of_lanes(best);
    sum += scores[token_of(last)];
    if (k % kWarpSize == lane()) choices[k].expert = token_of(last);
  }
  for (int k = lane(); k < op.choices.cols; k += kWarpSize) {
    choices[k] = {choices[k].expert, op.weight(scores[choices[k].expert], sum), Choice::kElsewhere};
  }
}

/// A warp takes one of this rank's experts, and counts for itself what comes before it. One more finds the end.
__global__ __launch_bounds__(kThreads) void place_kernel(const Route op) {
  begin_short_kernel();
  const int expert = op.experts.begin + warp_of_grid();
  if (expert > op.experts.end) return;
  const int count = op.rows.count * op.choices.cols;
  const auto chose = [&](int i, Range experts) {
    return i < count && op.rows.slots[i / op.choices.cols] >= 0 && experts.contains(op.choices.data[i].expert);
  };

  int place = 0;
  for (int first = 0; first < count; first += kWarpSize) {
    place += __popc(__ballot_sync(kWholeWarp, chose(first + lane(), {op.experts.begin, expert})));
  }
  if (lane() == 0) op.starts[warp_of_grid()] = place;
  if (expert == op.experts.end) return;
  for (int first = 0; first < count; first += kWarpSize) {
    const int i = first + lane();
    const unsigned found = __ballot_sync(kWholeWarp, chose(i, {expert, expert + 1}));
    if ((found >> lane() & 1) != 0) op.choices.data[i].place = place + __popc(found & ((1U << lane()) - 1));
    place += __popc(found);
  }
}

/// A thread takes a vector of one choice.
__global__ __launch_bounds__(kThreads) void dispatch_kernel(const DispatchRows op) {
  begin_short_kernel();
  const auto row = static_cast<int>(blockIdx.x);
  const int col = own_column();
  const int place = op.choices.row(row)[blockIdx.z].place;
  if (col < op.in.cols && place != Choice::kElsewhere)
    store_vector(op.out.row(place) + col, load_vector(op.in.row(row) + col));
}

__global__ __launch_bounds__(kThreads) void combine_kernel(const CombineExperts op) {
  begin_short_kernel();
  const int col = own_column();
  if (col >= op.out.cols) return;
  Floats sum{};
#pragma unroll 8
  for (int k = 0; k < op.choices.cols; ++k) {
    const Choice choice = op.choices.row(blockIdx.x)[k];
    if (choice.place == Choice::kElsewhere) continue;
    sum = sum + Floats::of(load_vector(op.expert_rows.row(choice.place) + col)) * choice.weight;
  }
  store_vector(op.out.row(blockIdx.x) + col, sum.rounded());
}

}  // namespace

void CudaDevice::run(const Route& op) {
  const auto blocks = [](int warps) { return ceil_div(warps, kWarps); };
  launch(stream_, score_kernel, {dim3(blocks(op.router.rows), ceil_div(op.rows.count, kRowsAtOnce)), kThreads}, op);
  launch(stream_, choose_kernel, {dim3(blocks(op.rows.count)), kThreads}, op);
  launch(stream_, place_kernel, {dim3(blocks(op.experts.size() + 1)), kThreads}, op);
}

void CudaDevice::run(const DispatchRows& op) {
  Grid grid = grid_of_vectors(op.in.rows, op.in.cols, kThreads);
  grid.blocks.z = op.choices.cols;
  launch(stream_, dispatch_kernel, grid, op);
}

void CudaDevice::run(const CombineExperts& op) {
  launch(stream_, combine_kernel, grid_of_vectors(op.out.rows, op.out.cols, kThreads), op);
}

}  // namespace dspark::cuda
