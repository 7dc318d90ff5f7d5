#pragma once

#include "kernels/cuda/candidates.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"

namespace dspark::cuda::hopper {

/// A tile of Markov logits is one wgmma's sums.
inline constexpr int kTileRequests = kSlabRows;
inline constexpr int kTileTokens = kSlabColumns;
using TileSums = float[kTileTokens / 2];

/// A thread's running argmax for one of its two requests, of whose tokens it sees two in every eight.
class Contest {
 public:
  __device__ Contest(const MarkovChain& op, int row)
      : op_(op),
        row_(row),
        request_(first_request() + 16 * warp() + quad() + 8 * row),
        plain_(is_real() && is_plain(op, request_)) {}

  __device__ static int first_request() { return static_cast<int>(blockIdx.y) * kTileRequests; }

  /// That of the previous token, from this lane's first pair of values on.
  __device__ const uint32_t* embedding(int step) const {
    // Past L1, since other blocks of this kernel may have written it.
    const int32_t token = is_real() ? token_of(__ldcg(op_.only(step).previous + request_)) : 0;
    return reinterpret_cast<const uint32_t*>(op_.embedding.row(token)) + quad_lane();
  }

  /// The sums start from the base logits.
  __device__ void start_from(Slab& bases, TileSums& sums) const {
#pragma unroll
    for (int j = 0; j < kTileTokens / 8; ++j) {
      const auto* pairs = reinterpret_cast<const uint32_t*>(&bases.at(request_ % kTileRequests, j));
      const float2 base = unpack_pair(is_real() ? pairs[quad_lane()] : 0);
      sums[value_index(row_, 2 * j)] = base.x;
      sums[value_index(row_, 2 * j + 1)] = base.y;
    }
  }

  /// `first` is the tile's first column.
  __device__ void consider(int step, int first, const TileSums& sums) {
    if (plain_ && first + kTileTokens <= op_.vocabulary.size()) {
      float top = op_.scale * sums[value_index(row_, 0)];
      int place = 0;
#pragma unroll
      for (int i = 1; i < kTileTokens / 4; ++i) {
        const float logit = op_.scale * sums[value_index(row_, i)];
        place = logit > top ? i : place;
        top = logit > top ? logit : top;
      }
      best_ = max(best_, make_candidate(top, op_.vocabulary.begin + column(first, place)));
    } else if (is_real()) {
#pragma unroll
      for (int i = 0; i < kTileTokens / 4; ++i) {
        best_ = max(best_, any_candidate(op_, step, request_, column(first, i), sums[value_index(row_, i)]));
      }
    }
  }

  /// Ends a step.
  __device__ void publish(int step) {
    best_ = best_of_lanes(best_, 1, 4);
    if (is_real() && quad_lane() == 0) offer(op_.only(step), request_, best_);
    best_ = 0;
  }

 private:
  __device__ bool is_real() const { return request_ < op_.base.rows; }
  __device__ static int column(int first, int i) { return first + 8 * (i / 2) + 2 * quad_lane() + i % 2; }

  const MarkovChain& op_;
  int row_;
  int request_;
  bool plain_;
  Candidate best_ = 0;
};

}  // namespace dspark::cuda::hopper
