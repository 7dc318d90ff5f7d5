// The product for a round's rows, whose cost is reading the weights.
//
// The weights take wgmma's 64-row side and the tokens its narrow side, so few tokens waste little. One thread streams
// row-major weights through a ring of shared memory by TMA. It does not wait for the kernel ahead, so the ring fills
// during the small kernels between products; a second thread does wait, and brings the tokens. Where a matrix has too
// few tiles to occupy the GPU, the blocks of a cluster split its inputs and add their tiles in a fixed order, through
// each other's shared memory.

#include "kernels/cuda/hopper/kernels.h"
#include "kernels/cuda/hopper/linear_tiling.h"
#include "kernels/cuda/hopper/tma.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/cuda/launch.cuh"

namespace dspark::cuda::hopper {
namespace {

constexpr int kConsumers = 2 * kWarpgroupSize;
constexpr int kWeightFetcher = kConsumers;
constexpr int kTokenFetcher = kConsumers + kWarpSize;
constexpr int kThreads = kConsumers + 2 * kWarpSize;

struct Params {
  CUtensorMap weight;  // [groups, outputs, inputs], in boxes of one slab
  CUtensorMap in;      // [groups or 1, rows, inputs], in boxes of one token tile
  Linear op;
  LinearTiling tiling;
  bool gated;
};

template <int kTokens>
struct Stage {
  Slab weights[2];
  Vector tokens[kTokens][kSlabColumns / kVectorWidth];
};

struct alignas(kBarrierBytes) Barriers {
  Barrier weights[kMaxStages];
  Barrier tokens[kMaxStages];
  Barrier empty[kMaxStages];
  /// Opens when the kernel ahead has ended.
  Barrier started;
};

/// A block's part of the product.
struct Tile {
  __device__ explicit Tile(const Params& p)
      : steps(even_part(p.tiling.steps, static_cast<int>(blockIdx.x), p.tiling.splits)),
        first_token(static_cast<int>(blockIdx.y) * p.tiling.tokens),
        group(static_cast<int>(blockIdx.z) / p.tiling.row_tiles),
        width(p.gated ? kSlabRows : kTileRows),
        first_output(static_cast<int>(blockIdx.z) % p.tiling.row_tiles * width),
        outputs(p.gated ? p.op.weight.outputs / 2 : p.op.weight.outputs) {}

  Range steps;
  int first_token;
  int group;
  /// Its outputs. When gated, the first slab has their gate rows and the second their up rows.
  int width;
  int first_output;
  int outputs;
};

template <int kTokens>
__device__ void fetch_weights(const Params& p, const Tile& tile, Barriers& barriers, Stage<kTokens>* stages) {
  const uint64_t policy = l2_policy(p.tiling.token_tiles == 1);
  const int second_row = tile.first_output + (p.gated ? tile.outputs : kSlabRows);
  RingCursor ring = RingCursor::of_producer();
  for (int step = tile.steps.begin; step < tile.steps.end; ++step, ring.advance(p.tiling.stages)) {
    if (tile.steps.end - step <= p.tiling.lead) let_successor_start();
    // A full queue would slow every access of the kernels ahead, so the ring fills gently until they are done.
    if (const int ahead = step - tile.steps.begin; ahead >= p.tiling.early_window && ahead < p.tiling.stages) {
      while (!barriers.weights[ahead - p.tiling.early_window].is_open(0) && !barriers.started.is_open(0)) {
      }
    }
    barriers.empty[ring.stage].wait(ring.parity);
    Barrier& full = barriers.weights[ring.stage];
    auto& slabs = stages[ring.stage].weights;
    full.arrive_expecting(sizeof slabs);
    copy_box(&slabs[0], p.weight, {step * kSlabColumns, tile.first_output, tile.group}, full, policy);
    copy_box(&slabs[1], p.weight, {step * kSlabColumns, second_row, tile.group}, full, policy);
  }
}

template <int kTokens>
__device__ void fetch_tokens(const Params& p, const Tile& tile, Barriers& barriers, Stage<kTokens>* stages) {
  const uint64_t policy = l2_policy(false);
  const int input = p.op.in_group_stride() != 0 ? tile.group : 0;
  RingCursor ring = RingCursor::of_producer();
  // The other threads are held back too: nothing is summed or written before the tokens have come.
  wait_for_predecessor();
  barriers.started.arrive();
  for (int step = tile.steps.begin; step < tile.steps.end; ++step, ring.advance(p.tiling.stages)) {
    barriers.empty[ring.stage].wait(ring.parity);
    Barrier& full = barriers.tokens[ring.stage];
    full.arrive_expecting(sizeof stages->tokens);
    copy_box(stages[ring.stage].tokens, p.in, {step * kSlabColumns, tile.first_token, input}, full, policy);
  }
}

/// Leaves the tile's sums where the ring was, as [tokens, kSumStride].
template <int kTokens>
__device__ void multiply(const Params& p, const Tile& tile, Barriers& barriers, Stage<kTokens>* stages) {
  float sums[kTokens / 2]{};
  RingCursor ring;
  for (int left = tile.steps.size(); left > 0; --left, ring.advance(p.tiling.stages)) {
    const auto weights = Operand::of_slabs(&stages[ring.stage].weights[threadIdx.x / kWarpgroupSize]);
    const auto tokens = Operand::of_slabs(stages[ring.stage].tokens);
    barriers.weights[ring.stage].wait(ring.parity);
    barriers.tokens[ring.stage].wait(ring.parity);
    run_wgmmas(sums, [&] {
#pragma unroll
      for (int k = 0; k < kSlabColumns / kWgmmaDepth; ++k) {
        wgmma(sums, weights.at(step_offset(k)), tokens.at(step_offset(k)));
      }
    });
    if (lane() == 0) barriers.empty[ring.stage].arrive();
  }

  sync_team(kConsumers);
  float* mine = reinterpret_cast<float*>(stages) + 2 * quad_lane() * kSumStride + 16 * warp() + quad();
#pragma unroll
  for (int i = 0; i < kTokens / 2; ++i) mine[(8 * (i / 4) + i % 2) * kSumStride + 8 * (i / 2 % 2)] = sums[i];
}

__device__ float4 sum_over_cluster(const float* local, int splits) {
  if (splits == 1) return *reinterpret_cast<const float4*>(local);
  float4 parts[kMaxSplits];
#pragma unroll
  for (int block = 0; block < kMaxSplits; ++block)
    parts[block] = block < splits ? load_from_block(local, block) : float4{};
  float4 sum{};
#pragma unroll
  for (const float4& part : parts) sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
  return sum;
}

/// A warp takes a token, and the blocks of a cluster take turns.
__device__ void write_output(const Params& p, const Tile& tile, const float* sums) {
  const int splits = p.tiling.splits;
  const int tokens = min(p.tiling.tokens, p.op.in.rows - tile.first_token);
  const int col = 4 * lane();
  if (col >= tile.width || tile.first_output + col >= tile.outputs) return;
  Bf16* out = p.op.out.row(tile.first_token) + tile.group * p.op.out_group_stride() + tile.first_output + col;
  const int token_step = kConsumers / kWarpSize * splits;
  for (int token = warp() * splits + static_cast<int>(blockIdx.x); token < tokens; token += token_step) {
    float4 sum = sum_over_cluster(sums + token * kSumStride + col, splits);
    if (p.gated) {
      const float4 up = sum_over_cluster(sums + token * kSumStride + kSlabRows + col, splits);
      sum = {silu_gate(sum.x, up.x), silu_gate(sum.y, up.y), silu_gate(sum.z, up.z), silu_gate(sum.w, up.w)};
    }
    *reinterpret_cast<uint2*>(out + token * p.op.out.stride) = {pack_pair(sum.x, sum.y), pack_pair(sum.z, sum.w)};
  }
}

template <int kTokens>
__device__ void consume(const Params& p, const Tile& tile, Barriers& barriers, Stage<kTokens>* stages) {
  const bool split = p.tiling.splits > 1;
  multiply(p, tile, barriers, stages);
  split ? sync_cluster() : sync_team(kConsumers);
  write_output(p, tile, reinterpret_cast<const float*>(stages));
  if (split) leave_cluster();
}

template <int kTokens>
__global__ __launch_bounds__(kThreads, kTokens <= 128 ? 2 : 1) void linear_kernel(const __grid_constant__ Params p) {
  extern __shared__ Barriers memory[];
  Barriers& barriers = memory[0];
  auto* stages = reinterpret_cast<Stage<kTokens>*>(memory + 1);
  const Tile tile(p);
  if (threadIdx.x == kWeightFetcher) prefetch_map(p.weight);
  if (threadIdx.x == kTokenFetcher) prefetch_map(p.in);
  if (threadIdx.x < kMaxStages) {
    if (threadIdx.x == 0) barriers.started.init(1);
    barriers.weights[threadIdx.x].init(1);
    barriers.tokens[threadIdx.x].init(1);
    barriers.empty[threadIdx.x].init(kConsumers / kWarpSize);
    fence_for_async_readers();
  }
  __syncthreads();

  if (threadIdx.x < kConsumers) {
    consume(p, tile, barriers, stages);
  } else if (threadIdx.x == kWeightFetcher) {
    fetch_weights(p, tile, barriers, stages);
  } else if (threadIdx.x == kTokenFetcher) {
    fetch_tokens(p, tile, barriers, stages);
  }
}

auto* kernel_for(int tokens) {
  switch (tokens) {
    case 8:
      return linear_kernel<8>;
    case 16:
      return linear_kernel<16>;
    case 32:
      return linear_kernel<32>;
    case 64:
      return linear_kernel<64>;
    case 128:
      return linear_kernel<128>;
    case 224:
      return linear_kernel<224>;
    default:
      return linear_kernel<256>;
  }
}

}  // namespace

void linear(const Stream& stream, const Linear& op, bool gated) {
  const LinearTiling tiling = choose_tiling(stream, op, gated);
  const Weight& weight = op.weight;
  const int in_stride = op.in_group_stride();
  const Params params{
      .weight = make_tensor_map({weight.group(0), weight.groups, weight.group_stride}, kSlabRows),
      .in = make_tensor_map({op.in.columns({0, weight.inputs}), in_stride != 0 ? weight.groups : 1, in_stride},
                            tiling.tokens),
      .op = op,
      .tiling = tiling,
      .gated = gated};
  const Grid grid{.blocks = dim3(tiling.splits, tiling.token_tiles, weight.groups * tiling.row_tiles),
                  .threads = kThreads,
                  .shared_bytes = tiling.shared_bytes,
                  .cluster = tiling.splits};
  launch(stream, kernel_for(tiling.tokens), grid, params);
}

}  // namespace dspark::cuda::hopper
