// Merges the parts of requests whose keys were split. A few neighbouring lanes share one output vector and take the
// parts in turn, so that even a hundred parts cost only a few trips to memory.

#include <algorithm>
#include <bit>

#include "kernels/cuda/common/block_sum.cuh"
#include "kernels/cuda/common/ptx.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPartsAtOnce = 4;

/// A weighted sum whose weights are 2^(log weight - top).
struct Mixture {
  float top = -INFINITY;
  float weight = 0;
  Floats sum{};

  __device__ void add(const Mixture& other) {
    const float new_top = fmaxf(top, other.top);
    const float shift = new_top == -INFINITY ? 0 : new_top;
    const float mine = fast_exp2(top - shift);
    const float theirs = fast_exp2(other.top - shift);
    *this = {new_top, weight * mine + other.weight * theirs, sum * mine + other.sum * theirs};
  }

  __device__ Mixture of_lane(int distance) const {
    const auto fetch = [&](float value, float /*same*/ = 0) { return __shfl_xor_sync(kWholeWarp, value, distance); };
    return {fetch(top), fetch(weight), sum.with(sum, fetch)};
  }
};

__global__ __launch_bounds__(kThreads) void merge_attention_kernel(const KeySplit split, const QueryRows query_rows,
                                                                   const Matrix<Bf16> out, int team_size) {
  let_successor_start();
  const auto request = static_cast<int>(blockIdx.y);
  const Range sharers = split.sharers_of(request);
  const Range rows = query_rows.of(request);
  wait_for_predecessor();
  if (sharers.size() == 1) return;

  const int width = split.value_width;
  const auto thread = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  const int offset = thread / team_size * kVectorWidth;  // within [query_rows, value_width]
  const bool real = offset < rows.size() * out.cols;
  Mixture total;
  for (int first = sharers.begin + thread % team_size; real && first < sharers.end; first += kPartsAtOnce * team_size) {
    float log_sums[kPartsAtOnce];
    Vector parts[kPartsAtOnce];
#pragma unroll
    for (int i = 0; i < kPartsAtOnce; ++i) {
      const int sharer = first + i * team_size;
      const int row = split.part_row(request, sharer, sharer == sharers.begin);
      log_sums[i] = sharer < sharers.end ? split.log_sums[row + offset / width] : -INFINITY;
      parts[i] = sharer < sharers.end ? load_vector(split.part(row) + offset) : Vector{};
    }
#pragma unroll
    for (int i = 0; i < kPartsAtOnce; ++i) total.add({log_sums[i], 1, Floats::of(parts[i])});
  }
  for (int distance = 1; distance < team_size; distance *= 2) total.add(total.of_lane(distance));

  if (real && thread % team_size == 0) {
    store_vector(out.row(rows.begin + offset / out.cols) + offset % out.cols,
                 (total.sum * (total.weight == 0 ? 0 : 1 / total.weight)).rounded());
  }
}

}  // namespace

void merge_attention(const Stream& stream, const KeySplit& split, QueryRows rows, Matrix<Bf16> out) {
  const auto usual_parts =
      static_cast<unsigned>(split.fixed_sharers != 0 ? split.fixed_sharers : split.workers / split.sequences.count);
  const auto team_size = static_cast<int>(std::clamp(std::bit_floor(usual_parts / kPartsAtOnce), 1U, 16U));
  const int threads = split.query_rows * split.value_width / kVectorWidth * team_size;
  launch(stream, merge_attention_kernel, {dim3(ceil_div(threads, kThreads), split.sequences.count), kThreads}, split,
         rows, out, team_size);
}

}  // namespace dspark::cuda
