// The Markov chain on Hopper. The requests' embeddings stay in registers, on wgmma's 64-row side, while the projection
// streams past: a thread sees many tokens of only two requests, so its argmax is two running pairs at any batch size.
//
// Every step reads the same matrix, so the kernel keeps what it can of it on the chip. A block walks its tiles back and
// forth, and starts each step with those that the last one left in shared memory. Of the tiles in between, a fixed
// share stays in L2. Blocks meet between steps, to learn the winning tokens.

#include <algorithm>

#include "kernels/cuda/hopper/contest.cuh"
#include "kernels/cuda/hopper/kernels.h"
#include "kernels/cuda/hopper/tma.cuh"

namespace dspark::cuda::hopper {
namespace {

constexpr int kProjectionFetcher = kWarpgroupSize;
constexpr int kBaseFetcher = kWarpgroupSize + kWarpSize;
constexpr int kThreads = kWarpgroupSize + 2 * kWarpSize;
constexpr int kMaxStages = 6;
constexpr int kDepthSteps = kMarkovRank / kWgmmaDepth;

struct Params {
  CUtensorMap projection;  // in boxes of one tile
  CUtensorMap base;        // [steps, requests, share], in boxes of `base_rows` by a tile's tokens
  MarkovChain op;
  int base_rows;
  int stages;
  /// The share of the tiles that every step fetches which L2 should keep.
  float kept;
  uint32_t* meeting;
};

struct alignas(Slab) Barriers {
  Barrier full[kMaxStages];
  Barrier empty[kMaxStages];
};

struct Stage {
  Slab tile[kMarkovRank / kSlabColumns];
  /// Cut short after `base_rows` rows.
  Slab base;

  static constexpr int bytes(int base_rows) { return int{sizeof tile} + base_rows * kSlabRowBytes; }
};

/// One step's use of one tile.
struct Visit {
  /// Among the block's tiles, and among the share's tokens.
  int index;
  int column;
  /// Whether the step before left it in its stage.
  bool resident;
  Stage& stage;
  Barrier& full;
  Barrier& empty;
  int parity;
};

/// The order of a block's visits, which each of its roles follows by itself.
class Walk {
 public:
  __device__ Walk(const Params& p, Barriers& barriers)
      : p_(p),
        barriers_(barriers),
        tiles_(ceil_div(ceil_div(p.op.vocabulary.size(), kTileTokens) - static_cast<int>(blockIdx.x),
                        static_cast<int>(gridDim.x))) {}

  __device__ int tiles() const { return tiles_; }

  template <class Visitor>
  __device__ void take_step(int step, Visitor visit) {
    const bool backwards = step % 2 != 0;
    int stage = backwards ? (tiles_ - 1) % p_.stages : 0;
    for (int turn = 0; turn < tiles_; ++turn) {
      const int index = backwards ? tiles_ - 1 - turn : turn;
      char* memory = reinterpret_cast<char*>(&barriers_ + 1) + stage * Stage::bytes(p_.base_rows);
      visit(Visit{index, static_cast<int>(blockIdx.x + index * gridDim.x) * kTileTokens, step > 0 && turn < p_.stages,
                  *reinterpret_cast<Stage*>(memory), barriers_.full[stage], barriers_.empty[stage],
                  parities_ >> stage & 1});
      parities_ ^= 1 << stage;
      stage += backwards ? -1 : 1;
      stage = stage < 0 ? p_.stages - 1 : stage == p_.stages ? 0 : stage;
    }
  }

 private:
  const Params& p_;
  Barriers& barriers_;
  int tiles_;
  int parities_ = 0;
};

__device__ void fetch_projection(const Params& p, Walk walk) {
  const int ends = p.op.steps > 1 ? p.stages : 0;
  const auto kept_before = [&](int index) {
    return floorf(p.kept * static_cast<float>(index) + static_cast<float>(blockIdx.x % 8) / 8);
  };
  for (int step = 0; step < p.op.steps; ++step) {
    walk.take_step(step, [&](const Visit& v) {
      const bool keep =
          v.index >= ends && v.index < walk.tiles() - ends && kept_before(v.index + 1) > kept_before(v.index);
      v.empty.wait(v.parity ^ 1);
      v.full.arrive_expecting(v.resident ? 0 : sizeof v.stage.tile);
      if (!v.resident) copy_box(v.stage.tile, p.projection, {0, v.column, 0}, v.full, l2_policy(!keep));
    });
  }
}

__device__ void fetch_base(const Params& p, Walk walk) {
  wait_for_predecessor();
  for (int step = 0; step < p.op.steps; ++step) {
    walk.take_step(step, [&](const Visit& v) {
      v.empty.wait(v.parity ^ 1);
      v.full.arrive_expecting(p.base_rows * kSlabRowBytes);
      copy_box(&v.stage.base, p.base, {v.column, Contest::first_request(), step}, v.full, l2_policy(true));
    });
  }
}

/// The blocks' additions come to exactly 2^31, so the top bit flips once all have come, and nothing needs resetting.
/// No other rank is involved, and the launch guarantees that all blocks run, so the host's deadline is enough.
__device__ void meet_other_blocks(uint32_t* counter) {
  sync_team(kWarpgroupSize);
  if (threadIdx.x == 0) {
    const uint32_t before = add_releasing(counter, blockIdx.x == 0 ? 0x80000000 - (gridDim.x - 1) : 1);
    while (((before ^ load_acquiring(counter)) & 0x80000000) == 0) {
    }
  }
  sync_team(kWarpgroupSize);
}

__device__ void consume(const Params& p, Walk walk) {
  Contest first(p.op, 0);
  Contest second(p.op, 1);
  wait_for_predecessor();
  for (int step = 0; step < p.op.steps; ++step) {
    if (step > 0) meet_other_blocks(p.meeting);
    const uint32_t* a = first.embedding(step);
    const uint32_t* b = second.embedding(step);
    uint4 embeddings[kDepthSteps];
#pragma unroll
    for (int k = 0; k < kDepthSteps; ++k) embeddings[k] = {a[8 * k], b[8 * k], a[8 * k + 4], b[8 * k + 4]};

    int left = walk.tiles();
    walk.take_step(step, [&](const Visit& v) {
      if (--left == 0 && step + 1 == p.op.steps) let_successor_start();
      const auto tile = Operand::of_slabs(v.stage.tile);
      v.full.wait(v.parity);
      TileSums sums;
      first.start_from(v.stage.base, sums);
      second.start_from(v.stage.base, sums);
      run_wgmmas(sums, [&] {
#pragma unroll
        for (int k = 0; k < kDepthSteps; ++k) wgmma(sums, embeddings[k], tile.at(step_offset(k)));
      });
      if (lane() == 0) v.empty.arrive();
      first.consider(step, v.column, sums);
      second.consider(step, v.column, sums);
      __syncwarp();
    });
    first.publish(step);
    second.publish(step);
  }
}

__global__ __launch_bounds__(kThreads, 2) void markov_chain_kernel(const __grid_constant__ Params p) {
  extern __shared__ Barriers memory[];
  if (threadIdx.x == kProjectionFetcher) prefetch_map(p.projection);
  if (threadIdx.x == kBaseFetcher) prefetch_map(p.base);
  if (threadIdx.x < kMaxStages) {
    memory->full[threadIdx.x].init(2);
    memory->empty[threadIdx.x].init(kWarpgroupSize / kWarpSize);
    fence_for_async_readers();
  }
  __syncthreads();
  const Walk walk(p, *memory);
  if (threadIdx.x < kWarpgroupSize) {
    consume(p, walk);
  } else if (threadIdx.x == kProjectionFetcher) {
    fetch_projection(p, walk);
  } else if (threadIdx.x == kBaseFetcher) {
    fetch_base(p, walk);
  }
}

void launch_steps(const Stream& stream, const MarkovChain& op, uint32_t* meeting) {
  // Half of the L2, whose two sides each keep a copy of what is read from both.
  constexpr float kKeptBytes = 24e6F;
  const int tiles = std::max(1, ceil_div(op.vocabulary.size(), kTileTokens));
  const int tiles_each = ceil_div(tiles, stream.sm_count);
  const int blocks = ceil_div(tiles, tiles_each);
  const int base_rows = std::min(round_up(op.base.rows, 8), kTileRequests);
  // A lone step leaves room for the next one's block, which then fetches while this one ends.
  const int stages = op.steps > 1 ? (stream.max_shared_bytes - int{sizeof(Barriers)}) / Stage::bytes(base_rows) : 3;
  const int always_fetched = blocks * std::max(1, op.steps > 1 ? tiles_each - 2 * stages : tiles_each);

  const Params params{.projection = map_slabs(op.projection, kMarkovRank / kSlabColumns),
                      .base = make_tensor_map({op.base, op.steps, op.base.cols}, base_rows),
                      .op = op,
                      .base_rows = base_rows,
                      .stages = std::min(stages, kMaxStages),
                      .kept = std::min(1.0F, kKeptBytes / sizeof(Stage::tile) / static_cast<float>(always_fetched)),
                      .meeting = meeting};
  const Grid grid{.blocks = dim3(blocks, ceil_div(op.base.rows, kTileRequests)),
                  .threads = kThreads,
                  .shared_bytes = int{sizeof(Barriers)} + params.stages * Stage::bytes(base_rows),
                  .all_at_once = op.steps > 1};
  launch(stream, markov_chain_kernel, grid, params);
}

}  // namespace

void markov_chain(const Stream& stream, const MarkovChain& op, uint32_t* meeting) {
  if (op.base.rows <= kTileRequests) {
    launch_steps(stream, op, meeting);
    return;
  }
  // More blocks than SMs cannot meet.
  for (int step = 0; step < op.steps; ++step) launch_steps(stream, op.only(step), meeting);
}

}  // namespace dspark::cuda::hopper
