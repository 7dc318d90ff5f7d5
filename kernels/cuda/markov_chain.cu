// The portable Markov step: bias, add, noise and argmax in one pass, so that no logit is written unless asked for.
// Odd steps walk the vocabulary backwards: they start with the rows that the step before left in L2.

#include <algorithm>

#include "kernels/cuda/candidates.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/weight_panel.cuh"

namespace dspark::cuda {
namespace {

constexpr int kWarps = 8;
using Panel = WeightPanel<8>;

/// A lane's share of a block's requests: two in each tile of 8. Past the batch's end, the last request repeats.
template <int kTiles>
class LaneRequests {
 public:
  __device__ explicit LaneRequests(const MarkovChain& op) : op_(op) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) plain_ |= (is_plain(op, request(i)) ? 1U : 0U) << i;
  }

  /// Starts loading the base logits of the two tokens from `col` on.
  __device__ void load_base(int col) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) base_[i] = *reinterpret_cast<const uint32_t*>(op_.base.row(request(i)) + col);
  }

  __device__ void consider(int col, const float (&biases)[kTiles][4]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float2 base = unpack_pair(base_[i]);
      consider(i, col, base.x + biases[i / 2][i % 2]);
      consider(i, col + 1, base.y + biases[i / 2][2 + i % 2]);
    }
  }

  /// One atomic per block and request.
  __device__ void publish() {
    __shared__ Candidate warp_best[kWarps][8 * kTiles];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      best_[i] = best_of_lanes(best_[i], 4, kWarpSize);
      if (quad() == 0) warp_best[warp()][place(i)] = best_[i];
    }
    __syncthreads();
    const auto place = static_cast<int>(threadIdx.x);
    if (place >= 8 * kTiles || first_request() + place >= op_.base.rows) return;
    Candidate best = 0;
    for (int w = 0; w < kWarps; ++w) best = max(best, warp_best[w][place]);
    offer(op_, first_request() + place, best);
  }

  __device__ static int first_request() { return static_cast<int>(blockIdx.y) * 8 * kTiles; }

 private:
  static constexpr int kCount = 2 * kTiles;

  __device__ static int place(int i) { return 8 * (i / 2) + 2 * quad_lane() + i % 2; }
  __device__ int request(int i) const { return min(first_request() + place(i), op_.base.rows - 1); }

  __device__ void consider(int i, int col, float sum) {
    const bool plain = (plain_ >> i & 1) != 0 && col < op_.vocabulary.size();
    best_[i] = max(best_[i], plain ? make_candidate(op_.scale * sum, op_.vocabulary.begin + col)
                                   : any_candidate(op_, 0, request(i), col, sum));
  }

  const MarkovChain& op_;
  uint32_t plain_ = 0;
  uint32_t base_[kCount];
  Candidate best_[kCount]{};
};

template <int kTiles>
__global__ __launch_bounds__(kWarps* kWarpSize,
                             kTiles <= 2 ? 2 : 1) void markov_step_kernel(const __grid_constant__ MarkovChain op) {
  const int rank = op.projection.cols;
  const int panels = ceil_div(op.vocabulary.size(), 16);
  const int stride = static_cast<int>(gridDim.x) * kWarps;
  // A quad takes two neighbouring tokens. Those past the padded end are read from the start, and ignored.
  const auto column = [&](int index) {
    return 16 * (op.first_step % 2 != 0 ? panels - 1 - index : index) + 2 * quad();
  };
  const auto readable = [&](int col) { return col < op.base.cols ? col : 0; };
  Panel panel;
  const auto load_panel = [&](int index, int begin) {
    const Bf16* row = op.projection.row(readable(column(index)));
    panel.load(row, row + op.projection.stride, begin, index < panels ? rank : 0);
  };

  int index = static_cast<int>(blockIdx.x) * kWarps + warp();
  load_panel(index, 0);
  wait_for_predecessor();

  LaneRequests<kTiles> requests(op);
  const Bf16* embeddings[kTiles];
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    const int request = min(requests.first_request() + 8 * tile + quad(), op.base.rows - 1);
    embeddings[tile] = op.embedding.row(token_of(op.previous[request]));
  }

  for (; index < panels; index += stride) {
    if (index + stride >= panels) let_successor_start();
    requests.load_base(readable(column(index)));
    float biases[kTiles][4]{};
    for (int begin = 0; begin < rank; begin += Panel::kColumns) {
      if (begin > 0) load_panel(index, begin);
      panel.multiply(biases, embeddings, begin, rank);
    }
    load_panel(index + stride, 0);
    requests.consider(column(index), biases);
  }
  requests.publish();
}

template <int kTiles>
void launch_tiles(const Stream& stream, const MarkovChain& op) {
  const int blocks = std::clamp(ceil_div(op.vocabulary.size(), 16 * kWarps), 1, stream.sm_count);
  const Grid grid{.blocks = dim3(blocks, ceil_div(op.base.rows, 8 * kTiles)), .threads = kWarps * kWarpSize};
  for (int step = 0; step < op.steps; ++step) launch(stream, markov_step_kernel<kTiles>, grid, op.only(step));
}

}  // namespace

void markov_chain(const Stream& stream, const MarkovChain& op) {
  const int requests = op.base.rows;
  (requests <= 8    ? launch_tiles<1>
   : requests <= 16 ? launch_tiles<2>
   : requests <= 32 ? launch_tiles<4>
                    : launch_tiles<8>)(stream, op);
}

}  // namespace dspark::cuda
