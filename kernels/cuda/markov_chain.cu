// The portable Markov step: bias, add and argmax in one pass, so that no logit is written unless asked for.
// Odd steps walk the vocabulary backwards: they start with the rows that the step before left in L2.

#include <algorithm>

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/running_argmax.cuh"
#include "kernels/cuda/common/weight_tile.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kWarps = 8;
/// A second block hides memory's latency better than more loads of each warp, for which it leaves no registers.
constexpr int kBlocksPerSm = 2;

template <WeightFormat kFormat, int kRequests>
struct Shared {
  Candidate bests[kWarps][kRequests];
  /// Followed by those of the other runs.
  TokenRun<kFormat> embeddings[1][kRequests / 8][kWarpSize];

  static constexpr int bytes(int runs) { return sizeof(bests) + runs * sizeof(embeddings); }
};

template <WeightFormat kFormat, int kRequests>
__global__ __launch_bounds__(kWarps* kWarpSize,
                             kBlocksPerSm) void markov_step_kernel(const __grid_constant__ MarkovChain op) {
  constexpr int kTiles = kRequests / 8;
  extern __shared__ Vector memory[];
  auto& shared = *reinterpret_cast<Shared<kFormat, kRequests>*>(memory);
  auto* embeddings = &shared.embeddings[0];
  const int runs = op.projection.runs();
  const int tiles = ceil_div(op.vocabulary.size(), kTileOutputs);
  const int stride = static_cast<int>(gridDim.x) * kWarps;
  const auto first_column = [&](int tile) { return kTileOutputs * (op.first_step % 2 != 0 ? tiles - 1 - tile : tile); };
  const auto column = [&](int tile) { return first_column(tile) + quad(); };
  RunningArgmax<kRequests> argmax(op, static_cast<int>(blockIdx.y) * kRequests);

  WeightTile<kFormat> weights;
  const auto load_weights = [&](int tile, int run) {
    if (tile >= tiles) return;
    weights.load(op.projection, {op.projection, 0, column(tile), column(tile) + 8}, run, l2_policy(false));
  };
  // Squares of 8 requests by 8 tokens, with a request in each quad: the sums have them the other way round.
  uint32_t base[2 * kTiles];
  const auto load_base = [&](int tile) {
    if (tile >= tiles) return;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int col = min(first_column(tile) + i % 2 * 8, op.base.cols - 8) + 2 * quad_lane();
      base[i] = *reinterpret_cast<const uint32_t*>(op.base.row(argmax.request(i / 2 * 8 + quad())) + col);
    }
  };
  int tile = static_cast<int>(blockIdx.x) * kWarps + warp();
  load_weights(tile, 0);
  wait_for_predecessor();
  load_base(tile);
  for (int task = warp(); task < runs * kTiles; task += kWarps) {
    const int32_t previous = token_of(op.previous[argmax.request(task % kTiles * 8 + quad())]);
    embeddings[task / kTiles][task % kTiles][lane()] =
        TokenRun<kFormat>::of(op.embedding.row(previous), task / kTiles, op.embedding.cols);
  }
  __syncthreads();

  for (; tile < tiles; tile += stride) {
    if (tile + stride >= tiles) let_successor_start();
    float sums[kRequests / 2];
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const float2 pair = unpack_pair(transpose_tile(base[i]));
      sums[2 * i] = pair.x;
      sums[2 * i + 1] = pair.y;
    }
    load_base(tile + stride);
    for (int run = 0; run < runs; ++run) {
      if (run > 0) load_weights(tile, run);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) weights.multiply(embeddings[run][i][lane()], &sums[4 * i]);
    }
    load_weights(tile + stride, 0);
    argmax.consider(0, column(tile), sums);
  }
  argmax.publish(0, kWarps, shared.bests);
}

template <WeightFormat kFormat, int kRequests = 32>
void launch_steps(const Stream& stream, const MarkovChain& op) {
  const int shared_bytes = Shared<kFormat, kRequests>::bytes(op.projection.runs());
  if constexpr (kRequests > 8) {
    if (op.base.rows <= 8 || shared_bytes > stream.max_shared_bytes) {
      launch_steps<kFormat, 8>(stream, op);
      return;
    }
  }
  // One wave of blocks: each pays for its embeddings and its argmax only once, and they meet the weights together in
  // L2.
  const int groups = ceil_div(op.base.rows, kRequests);
  const int blocks = std::max(
      1, std::min(ceil_div(op.vocabulary.size(), kTileOutputs * kWarps), kBlocksPerSm * stream.sm_count / groups));
  const Grid grid{dim3(blocks, groups), kWarps * kWarpSize, shared_bytes};
  for (int step = 0; step < op.steps; ++step)
    launch(stream, markov_step_kernel<kFormat, kRequests>, grid, op.only(step));
}

}  // namespace

void markov_chain(const Stream& stream, const MarkovChain& op) {
  const WeightFormat format = op.projection.format;
  (format == WeightFormat::kFp8    ? launch_steps<WeightFormat::kFp8>
   : format == WeightFormat::kInt8 ? launch_steps<WeightFormat::kInt8, 8>
                                   : launch_steps<WeightFormat::kBf16>)(stream, op);
}

}  // namespace dspark::cuda
