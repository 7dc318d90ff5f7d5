#pragma once

// What the attention kernels share. A warp holds 16 queries in the mma's accumulator layout: a lane has rows
// quad() and quad() + 8, and value 4 j + 2 r + e is its row r at column 8 j + 2 quad_lane() + e.

#include "kernels/cuda/common/block_sum.cuh"
#include "kernels/cuda/common/key_split.h"
#include "kernels/cuda/common/ptx.cuh"

namespace dspark::cuda {

/// A worker's pages of one request.
struct KeySegment {
  int request = -1;
  /// Indices into the batch's pages, of which it takes one in every KeySplit::page_step().
  Range pages;

  /// What advance() starts from. A walk past the other workers' requests would delay the last workers by microseconds.
  __device__ static KeySegment before_first(const KeySplit& split, int worker) {
    if (split.fixed_sharers != 0) return {};
    const int first_page = split.pages_of_worker(worker).begin;
    int passed = 0;
    for (int most = split.sequences.count - 1; passed < most;) {
      const int middle = (passed + most) / 2;
      if (split.pages_of(middle).end <= first_page) {
        passed = middle + 1;
      } else {
        most = middle;
      }
    }
    return {.request = passed - 1};
  }

  /// Moves on to the worker's next segment, if it has one.
  __device__ bool advance(const KeySplit& split, int worker) {
    return split.fixed_sharers != 0 ? advance_in_team(split, worker) : advance_evenly(split, worker);
  }

  /// The first row of its part, or -1 if it is the whole request.
  __device__ int part_row(const KeySplit& split, int worker) const {
    const Range all = split.pages_of(request);
    if (split.fixed_sharers != 0) return all.size() == 1 ? -1 : split.part_row(request, pages.begin - all.begin, false);
    return pages.size() == all.size() ? -1 : split.part_row(request, worker, pages.begin == all.begin);
  }

 private:
  __device__ bool advance_evenly(const KeySplit& split, int worker) {
    const Range own = split.pages_of_worker(worker);
    while (++request < split.sequences.count) {
      const Range all = split.pages_of(request);
      pages = {max(all.begin, own.begin), min(all.end, own.end)};
      if (pages.size() > 0) return true;
      if (all.begin >= own.end) break;
    }
    return false;
  }

  __device__ bool advance_in_team(const KeySplit& split, int worker) {
    const int teams = split.workers / split.fixed_sharers;
    for (request = request < 0 ? worker / split.fixed_sharers : request + teams; request < split.sequences.count;
         request += teams) {
      pages = split.pages_of(request);
      pages.begin += worker % split.fixed_sharers;
      if (pages.size() > 0) return true;
    }
    return false;
  }
};

/// The softmax of a lane's two rows, taken a tile of keys at a time.
class OnlineSoftmax {
 public:
  __device__ explicit OnlineSoftmax(float scale) : scale_(scale * 1.44269504F) {}

  /// Hides the keys of a tile that are not `visible`. It overwrites them, since an unused cache row may hold NaN.
  template <int kValues>
  __device__ static void mask(float (&scores)[kValues], int row, Range visible) {
#pragma unroll
    for (int i = 0; i < kValues / 2; ++i) {
      if (!visible.contains(value_column(i))) scores[value_index(row, i)] = -INFINITY;
    }
  }

  /// Turns one row's scores into probabilities, in pairs of bf16. Returns the factor by which that row's output so far
  /// must shrink.
  template <int kValues>
  __device__ float absorb(const float (&scores)[kValues], int row, uint32_t (&probabilities)[kValues / 2]) {
    float top = top_[row];
#pragma unroll
    for (int i = 0; i < kValues / 2; ++i) top = fmaxf(top, scores[value_index(row, i)]);
    top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, 1));
    top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, 2));
    if ((top - top_[row]) * scale_ <= kHeadroomBits) top = top_[row];
    // In a causal block, a row may see none of a part's keys.
    const float shift = top == -INFINITY ? 0 : top * scale_;
    const float rescale = top == top_[row] ? 1 : fast_exp2(top_[row] * scale_ - shift);
    top_[row] = top;
    sum_[row] *= rescale;
#pragma unroll
    for (int pair = row; pair < kValues / 2; pair += 2) {
      probabilities[pair] =
          pack_pair(fast_exp2(scores[2 * pair] * scale_ - shift), fast_exp2(scores[2 * pair + 1] * scale_ - shift));
      // As rounded, so that the rounding of a dominant weight cancels.
      const float2 rounded = unpack_pair(probabilities[pair]);
      sum_[row] += rounded.x + rounded.y;
    }
    return rescale;
  }

  /// Returns the factor that turns the row's output into an average, and if given a place, notes its weight there.
  __device__ float finish(int row, float* lse) const {
    float sum = sum_[row];
    sum += __shfl_xor_sync(kWholeWarp, sum, 1);
    sum += __shfl_xor_sync(kWholeWarp, sum, 2);
    if (lse != nullptr && quad_lane() == 0) *lse = top_[row] * scale_ + __log2f(sum);
    return sum == 0 ? 0 : __frcp_rn(sum);
  }

 private:
  /// A weight may exceed 1 by this much before its row's top moves, so that an output seldom has to shrink.
  static constexpr float kHeadroomBits = 8;

  float scale_;
  float top_[2]{-INFINITY, -INFINITY};
  float sum_[2]{};
};

/// Once a row has come near its largest score, which is usually early, there is nothing to do.
template <int kValues>
__device__ void rescale_output(float (&output)[kValues], float first_rescale, float second_rescale) {
  if (__all_sync(kWholeWarp, first_rescale == 1 && second_rescale == 1)) return;
#pragma unroll
  for (int i = 0; i < kValues / 2; ++i) {
    output[value_index(0, i)] *= first_rescale;
    output[value_index(1, i)] *= second_rescale;
  }
}

/// Writes the first `width` columns of one of the lane's two rows, times `factor`, 16 bytes at a time.
template <int kValues>
__device__ void store_row(const float (&output)[kValues], int row, float factor, Bf16* to, int width) {
#pragma unroll
  for (int group = 0; group < kValues / 16; ++group) {
    const auto pair = [&](int j) {
      const int i = 4 * (4 * group + j) + 2 * row;
      return pack_pair(output[i] * factor, output[i + 1] * factor);
    };
    const Vector vector = transpose_in_quad({pair(0), pair(1), pair(2), pair(3)});
    const int col = 32 * group + kVectorWidth * quad_lane();
    if (col < width) store_vector(to + col, vector);
  }
}

}  // namespace dspark::cuda
