// The Markov step on Hopper. The requests' embeddings stay in registers, on wgmma's 64-row side, while the projection
// streams past: a thread sees many tokens of only two requests, so its argmax is two running pairs, at any batch size.
// The sums start from the base logits. Every step reads the same matrix, which L2 cannot hold. So a fixed share of it
// is kept there, spread evenly, so that memory stays busy with the rest.

#include <algorithm>

#include "kernels/cuda/candidates.cuh"
#include "kernels/cuda/hopper/kernels.h"
#include "kernels/cuda/hopper/tma.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"

namespace dspark::cuda::hopper {
namespace {

constexpr int kProjectionFetcher = kWarpgroupSize;
constexpr int kBaseFetcher = kWarpgroupSize + kWarpSize;
constexpr int kThreads = kWarpgroupSize + 2 * kWarpSize;
/// Few enough that the next step's block fits beside this one, and fetches while this one ends.
constexpr int kStages = 3;
constexpr int kTileTokens = kSlabRows;
constexpr int kTileRequests = kSlabRows;
constexpr int kSteps = kMarkovRank / kWgmmaDepth;

struct Params {
  CUtensorMap projection;
  CUtensorMap base;
  MarkovStep op;
  /// The requests whose base logits a stage holds.
  int base_rows;
  /// The share of the tiles that L2 should keep.
  float kept;
};

/// The stages' base logits follow it, each the first `base_rows` rows of a slab.
struct Shared {
  Slab tiles[kStages][kMarkovRank / kSlabColumns];
  Barrier full[kStages];
  Barrier empty[kStages];

  __device__ Slab& base(int stage, int base_rows) {
    return *reinterpret_cast<Slab*>(reinterpret_cast<char*>(this + 1) + stage * base_rows * kSlabRowBytes);
  }
};

using Sums = float[kTileTokens / 2];

/// The first of the block's tiles, and the distance to each next one, in tokens.
__device__ int first_column() { return static_cast<int>(blockIdx.x) * kTileTokens; }
__device__ int first_request() { return static_cast<int>(blockIdx.y) * kTileRequests; }
__device__ int column_step() { return static_cast<int>(gridDim.x) * kTileTokens; }

__device__ void fetch_projection(const Params& p, Shared& shared) {
  RingCursor ring = RingCursor::of_producer();

  float credit = static_cast<float>(blockIdx.x % 8) / 8;
  for (int col = first_column(); col < p.op.vocabulary.size(); col += column_step(), ring.advance(kStages)) {
    credit += p.kept;
    const bool keep = credit >= 1;
    credit -= keep ? 1 : 0;
    shared.empty[ring.stage].wait(ring.parity);
    shared.full[ring.stage].arrive_expecting(sizeof shared.tiles[0]);
    copy_box(shared.tiles[ring.stage], p.projection, {0, col, 0}, shared.full[ring.stage], l2_policy(!keep));
  }
}

__device__ void fetch_base(const Params& p, Shared& shared) {
  RingCursor ring = RingCursor::of_producer();
  wait_for_predecessor();
  for (int col = first_column(); col < p.op.vocabulary.size(); col += column_step(), ring.advance(kStages)) {
    shared.empty[ring.stage].wait(ring.parity);
    shared.full[ring.stage].arrive_expecting(p.base_rows * kSlabRowBytes);
    copy_box(&shared.base(ring.stage, p.base_rows), p.base, {col, first_request(), 0}, shared.full[ring.stage],
             l2_policy(true));
  }
}

/// One of the two requests of a thread, which has two neighbouring tokens of every eight.
class Contest {
 public:
  __device__ Contest(const MarkovStep& op, int row)
      : op_(op), row_(row), request_(first_request() + 16 * warp() + quad() + 8 * row) {
    if (is_real()) plain_ = is_plain(op, request_);
  }

  /// From this lane's first pair of values on.
  __device__ const uint32_t* embedding() const {
    const int32_t token = is_real() ? token_of(op_.previous[request_]) : 0;
    return reinterpret_cast<const uint32_t*>(op_.embedding.row(token)) + quad_lane();
  }

  __device__ void start_from(Slab& bases, Sums& sums) const {
#pragma unroll
    for (int j = 0; j < kTileTokens / 8; ++j) {
      const auto* pairs = reinterpret_cast<const uint32_t*>(&bases.at(request_ % kTileRequests, j));
      const float2 base = unpack_pair(is_real() ? pairs[quad_lane()] : 0);
      sums[value_index(row_, 2 * j)] = base.x;
      sums[value_index(row_, 2 * j + 1)] = base.y;
    }
  }

  __device__ void consider(int first, const Sums& sums) {
    if (!is_real()) return;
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
      return;
    }
#pragma unroll
    for (int i = 0; i < kTileTokens / 4; ++i) {
      best_ = max(best_, any_candidate(op_, request_, column(first, i), sums[value_index(row_, i)]));
    }
  }

  __device__ void publish() {
    best_ = best_of_lanes(best_, 1, 4);
    if (is_real() && quad_lane() == 0) offer(op_, request_, best_);
  }

 private:
  __device__ bool is_real() const { return request_ < op_.base.rows; }
  __device__ static int column(int first, int i) { return first + 8 * (i / 2) + 2 * quad_lane() + i % 2; }

  const MarkovStep& op_;
  int row_;
  int request_;
  bool plain_ = false;

  Candidate best_ = 0;
};

__device__ void consume(const Params& p, Shared& shared) {
  const MarkovStep& op = p.op;
  Contest first(op, 0);
  Contest second(op, 1);
  wait_for_predecessor();
  uint4 embeddings[kSteps];
  const uint32_t* a = first.embedding();
  const uint32_t* b = second.embedding();
#pragma unroll
  for (int step = 0; step < kSteps; ++step)
    embeddings[step] = {a[8 * step], b[8 * step], a[8 * step + 4], b[8 * step + 4]};

  RingCursor ring;
  for (int col = first_column(); col < op.vocabulary.size(); col += column_step(), ring.advance(kStages)) {
    if (col + column_step() >= op.vocabulary.size()) let_successor_start();
    const auto tile = Operand::of_slabs(shared.tiles[ring.stage]);
    shared.full[ring.stage].wait(ring.parity);
    Sums sums;
    first.start_from(shared.base(ring.stage, p.base_rows), sums);
    second.start_from(shared.base(ring.stage, p.base_rows), sums);
    run_wgmmas(sums, [&] {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) wgmma(sums, embeddings[step], tile.at(step_offset(step)));
    });
    if (lane() == 0) shared.empty[ring.stage].arrive();
    first.consider(col, sums);
    second.consider(col, sums);
    __syncwarp();
  }
  first.publish();
  second.publish();
}

__global__ __launch_bounds__(kThreads, 2) void markov_step_kernel(const __grid_constant__ Params p) {
  extern __shared__ Slab memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x < kStages) {
    prefetch_map(p.projection);
    prefetch_map(p.base);
    shared.full[threadIdx.x].init(2);
    shared.empty[threadIdx.x].init(kWarpgroupSize / kWarpSize);
    fence_for_async_readers();
  }
  __syncthreads();
  if (threadIdx.x < kWarpgroupSize) {
    consume(p, shared);
  } else if (threadIdx.x == kProjectionFetcher) {
    fetch_projection(p, shared);
  } else if (threadIdx.x == kBaseFetcher) {
    fetch_base(p, shared);
  }
}

}  // namespace

void markov_step(const Stream& stream, const MarkovStep& op) {
  // Half of the L2, whose two sides each keep a copy of what is read from both.
  constexpr float kKeptBytes = 24e6F;
  const int tiles = std::max(1, ceil_div(op.vocabulary.size(), kTileTokens));
  const int blocks = ceil_div(tiles, ceil_div(tiles, stream.sm_count));
  const int base_rows = std::min(round_up(op.base.rows, 8), kTileRequests);
  const Params params{.projection = map_slabs(op.projection, kMarkovRank / kSlabColumns),
                      .base = make_tensor_map({op.base}, base_rows),
                      .op = op,
                      .base_rows = base_rows,
                      .kept = std::min(1.0F, kKeptBytes / static_cast<float>(op.projection.bytes()))};
  const Grid grid{.blocks = dim3(blocks, ceil_div(op.base.rows, kTileRequests)),
                  .threads = kThreads,
                  .shared_bytes = int{sizeof(Shared)} + kStages * base_rows * kSlabRowBytes};
  launch(stream, markov_step_kernel, grid, params);
}

}  // namespace dspark::cuda::hopper
