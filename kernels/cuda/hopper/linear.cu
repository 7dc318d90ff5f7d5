// The product for a round's rows, whose cost is reading the weights.
//
// The weights take wgmma's 64-row side and the tokens its narrow side, so few tokens waste little. One thread streams
// row-major weights through a ring of shared memory by TMA, and fills the ring before the kernel ahead has ended, so
// memory stays busy during the small kernels between products. Where a matrix has too few tiles to occupy the GPU, the
// blocks of a cluster split its inputs and add their tiles in a fixed order, through each other's shared memory.

#include "kernels/cuda/hopper/kernels.h"
#include "kernels/cuda/hopper/linear_tiling.h"
#include "kernels/cuda/hopper/tma.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/cuda/launch.cuh"

namespace dspark::cuda::hopper {
namespace {

constexpr int kConsumers = 2 * kWarpgroupSize;
constexpr int kThreads = kConsumers + kWarpSize;

struct Params {
  CUtensorMap weight;  // [groups, outputs, inputs], in boxes of one slab
  CUtensorMap in;      // [groups or 1, rows, inputs], in boxes of one token tile
  Linear op;
  LinearTiling tiling;
  bool gated;
  int early;
  bool once;
};

template <int kTokens>
struct Stage {
  Slab weights[2];
  Vector tokens[kTokens][kSlabColumns / kVectorWidth];
};

struct alignas(kBarrierBytes) Barriers {
  Barrier full[kMaxStages];
  Barrier empty[kMaxStages];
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
__device__ void produce(const Params& p, const Tile& tile, Barriers& barriers, Stage<kTokens>* stages) {
  const uint64_t weight_policy = l2_policy(p.once);
  const uint64_t token_policy = l2_policy(false);
  const int second_row = tile.first_output + (p.gated ? tile.outputs : kSlabRows);
  const auto copy_weights = [&](int step, int stage) {
    Barrier& full = barriers.full[stage];
    full.arrive_expecting(sizeof(Stage<kTokens>));
    const int col = step * kSlabColumns;
    copy_box(&stages[stage].weights[0], p.weight, {col, tile.first_output, tile.group}, full, weight_policy);
    copy_box(&stages[stage].weights[1], p.weight, {col, second_row, tile.group}, full, weight_policy);
  };
  const auto copy_tokens = [&](int step, int stage) {
    const int3 corner{step * kSlabColumns, tile.first_token, p.op.in_group_stride() != 0 ? tile.group : 0};
    copy_box(stages[stage].tokens, p.in, corner, barriers.full[stage], token_policy);
  };

  const int ahead = min(p.tiling.stages, tile.steps.size());
  for (int i = 0; i < ahead; ++i) copy_weights(tile.steps.begin + i, i);
  prefetch_map(p.in);
  if (p.early < 0 && ahead == tile.steps.size()) let_successor_start();
  wait_for_predecessor();
  for (int i = 0; i < ahead; ++i) copy_tokens(tile.steps.begin + i, i);

  RingCursor ring;
  for (int step = tile.steps.begin + ahead; step < tile.steps.end; ++step, ring.advance(p.tiling.stages)) {
    if (tile.steps.end - step <= p.early) let_successor_start();
    barriers.empty[ring.stage].wait(ring.parity);
    copy_weights(step, ring.stage);
    copy_tokens(step, ring.stage);
  }
  // No sooner: the next product would fill its ring while memory is busy anyway, and have nothing to fetch in the gap.
  let_successor_start();
}

/// Leaves the tile's sums, as [tokens, kSumStride], where the ring was.
template <int kTokens>
__device__ void consume(const Params& p, const Tile& tile, Barriers& barriers, Stage<kTokens>* stages) {
  float sums[kTokens / 2]{};
  RingCursor ring;
  for (int step = 0; step < tile.steps.size(); ++step, ring.advance(p.tiling.stages)) {
    const auto weights = Operand::of_slabs(&stages[ring.stage].weights[threadIdx.x / kWarpgroupSize]);
    const auto tokens = Operand::of_slabs(stages[ring.stage].tokens);
    barriers.full[ring.stage].wait(ring.parity);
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

/// The blocks of a cluster take the tile's tokens in turn.
__device__ void write_output(const Params& p, const Tile& tile, const float* sums) {
  const int splits = p.tiling.splits;
  const int tokens = min(p.tiling.tokens, p.op.in.rows - tile.first_token);
  const int col = 4 * lane();
  if (col >= tile.width || tile.first_output + col >= tile.outputs) return;
  Bf16* out = p.op.out.row(tile.first_token) + tile.group * p.op.out_group_stride() + tile.first_output + col;
  for (int token = warp() * splits + static_cast<int>(blockIdx.x); token < tokens;
       token += kThreads / kWarpSize * splits) {
    float4 sum = sum_over_cluster(sums + token * kSumStride + col, splits);
    if (p.gated) {
      const float4 up = sum_over_cluster(sums + token * kSumStride + kSlabRows + col, splits);
      sum = {silu_gate(sum.x, up.x), silu_gate(sum.y, up.y), silu_gate(sum.z, up.z), silu_gate(sum.w, up.w)};
    }
    *reinterpret_cast<uint2*>(out + token * p.op.out.stride) = {pack_pair(sum.x, sum.y), pack_pair(sum.z, sum.w)};
  }
}

template <int kTokens>
__global__ __launch_bounds__(kThreads, kTokens <= 128 ? 2 : 1) void linear_kernel(const __grid_constant__ Params p) {
  extern __shared__ Barriers memory[];
  Barriers& barriers = memory[0];
  auto* stages = reinterpret_cast<Stage<kTokens>*>(memory + 1);
  const Tile tile(p);
  if (threadIdx.x == kConsumers) prefetch_map(p.weight);
  if (threadIdx.x < kMaxStages) {
    barriers.full[threadIdx.x].init(1);
    barriers.empty[threadIdx.x].init(kConsumers / kWarpSize);
    fence_for_async_readers();
  }
  __syncthreads();

  if (threadIdx.x < kConsumers) {
    consume(p, tile, barriers, stages);
  } else if (threadIdx.x == kConsumers) {
    produce(p, tile, barriers, stages);
  }
  __syncwarp();

  const bool split = p.tiling.splits > 1;
  split ? sync_cluster() : __syncthreads();
  write_output(p, tile, reinterpret_cast<const float*>(stages));
  if (split) sync_cluster();  // a block's shared memory ends with it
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
      .gated = gated,
      .early = tune("T_EARLY", 0),
      .once = tiling.token_tiles == 1 && tune("T_ONCE", 1)};
  const Grid grid{.blocks = dim3(tiling.splits, tiling.token_tiles, weight.groups * tiling.row_tiles),
                  .threads = kThreads,
                  .shared_bytes = tiling.shared_bytes,
                  .cluster = tiling.splits};
  launch(stream, kernel_for(tiling.tokens), grid, params);
}

}  // namespace dspark::cuda::hopper
