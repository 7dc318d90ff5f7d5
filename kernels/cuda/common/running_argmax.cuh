#pragma once

#include "kernels/cuda/common/block_sum.cuh"
#include "kernels/cuda/common/block_team.cuh"
#include "kernels/cuda/common/ptx.cuh"
#include "kernels/ops/markov_chain.h"

namespace dspark::cuda {

/// A lane's running argmax in one Markov step. Tokens lie along the rows of an mma's sums and the block's requests
/// along the columns, so a lane has two requests in every eight. Past the batch's end, the last request repeats.
template <int kRequests>
class RunningArgmax {
 public:
  using Sums = float[kRequests / 2];

  __device__ RunningArgmax(const MarkovChain& op, int first_request) : op_(op), first_request_(first_request) {}

  __device__ int request(int place) const { return min(first_request_ + place, op_.base.rows - 1); }

  /// `sums` has the base logit plus the bias of the tokens in columns `col` and `col` + 8 of the share.
  __device__ void consider(int step, int col, const Sums& sums) {
#pragma unroll
    for (int row = 0; row < 2; ++row, col += 8) {
      if (col >= op_.vocabulary.size()) return;
      float scores[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i) scores[i] = op_.scale * sums[value_index(row, i)];
      if (op_.logits) {
#pragma unroll
        for (int i = 0; i < kCount; ++i)
          op_.logits.row(request(value_column(i)))[step * op_.logits.cols + col] = scores[i];
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) leaders_[i].challenge(scores[i], col);
    }
  }

  /// Ends a step for the block's first `warps` warps, with one atomic per request. `bests` is in shared memory.
  __device__ void publish(int step, int warps, Candidate (*bests)[kRequests]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Leader leader = leaders_[i];
      leaders_[i] = {};
      const Candidate best =
          best_of_lanes(leader.col == kNobody ? 0 : make_candidate(leader.score, op_.vocabulary.begin + leader.col), 4);
      if (quad() == 0) bests[warp()][value_column(i)] = best;
    }
    named_barrier_sync(warps * kWarpSize);
#pragma unroll 1
    for (int mine = warp(); mine < kRequests && first_request_ + mine < op_.base.rows; mine += warps) {
      const Candidate best = best_of_lanes(lane() < warps ? bests[lane()][mine] : 0);
      if (lane() == 0) offer(op_.best + (step * op_.base.rows + first_request_ + mine), best);
      // If it wins, every block will want its embedding next.
      if (const int col = lane() * 32; best != 0 && col < op_.embedding.cols) {
        prefetch_to_l2(op_.embedding.row(token_of(best)) + col);
      }
    }
  }

 private:
  static constexpr int kCount = kRequests / 4;
  static constexpr int kNobody = 0x7FFFFFFF;

  /// Orders scores as candidates do, in fewer instructions.
  struct Leader {
    float score = -INFINITY;
    int col = kNobody;

    __device__ void challenge(float other, int other_col) {
      other = fminf(other, INFINITY);
      if (other > score || (other == score && other_col < col)) *this = {other, other_col};
    }
  };

  const MarkovChain& op_;
  int first_request_;
  Leader leaders_[kCount];
};

}  // namespace dspark::cuda
