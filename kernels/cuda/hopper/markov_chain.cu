// The Markov chain on Hopper. The projection streams through a ring in tiles of 64 tokens, each with its base logits,
// and several warpgroups share out the stages.
//
// Every step reads the same matrix, so the kernel keeps what it can of it on the chip: a step starts with the tiles
// that the last one left in the ring, and of those in between, a fixed share stays in L2. Blocks meet between steps to
// learn the winning tokens.

#include <algorithm>

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/running_argmax.cuh"
#include "kernels/cuda/hopper/kernels.h"
#include "kernels/cuda/hopper/markov_walk.cuh"
#include "kernels/cuda/hopper/slab_gemm.cuh"

namespace dspark::cuda::hopper {
namespace {

constexpr int kMaxStages = 12;
constexpr int kRuns = kMarkovRank / kScaleRun;

struct Params {
  CUtensorMap projection;  // in boxes of one tile
  CUtensorMap base;        // [steps, requests, share], in boxes of a block's requests by a tile's tokens
  MarkovChain op;
  int stages;
  /// The share of the tiles that every step fetches which L2 should keep.
  float kept;
  uint32_t* grid_barrier;
};

/// Each row of blocks takes as many requests, and all the tiles.
template <int kRequests>
__device__ int first_request() {
  return static_cast<int>(blockIdx.y) * kRequests;
}

template <WeightFormat kFormat, int kRequests>
struct alignas(Slab) Shared {
  static constexpr bool kFp8 = kFormat == WeightFormat::kFp8;
  static constexpr bool kScaled = kFormat != WeightFormat::kBf16;
  static constexpr int kSlabs = kMarkovRank * bits_per_value(kFormat) / 8 / kSlabRowBytes;
  static constexpr int kTokenSlabs = kFp8 ? kRuns : kMarkovRank / kSlabColumns;
  /// Many requests need many registers, but with FP8 a third warpgroup pays even so: it hides the weighing of runs.
  static constexpr int kWarpgroups = kRequests == 8 || kFp8 ? 3 : 2;
  static constexpr int kWarps = 4 * kWarpgroups;

  struct Stage {
    Slab tile[kSlabs];
    TokenSlab<kRequests> base;
  };

  TokenSlab<kRequests> embeddings[kTokenSlabs];
  float embedding_scales[kRuns][kRequests];
  Candidate bests[kWarps][kRequests];
  Barrier full[kMaxStages];
  Barrier empty[kMaxStages];
  SlabScales<kRuns> scales[kScaled ? kMaxStages : 1];

  __device__ Stage& stage(int index) { return reinterpret_cast<Stage*>(this + 1)[index]; }
};

template <class Shared>
__device__ void fetch_projection(const Params& p, Shared& shared, Walk walk) {
  const Weight& weight = p.op.projection;
  const int ends = p.op.steps > 1 ? p.stages : 0;
  const auto is_kept = [&](int index) {
    const auto before = [&](int i) {
      return floorf(p.kept * static_cast<float>(i) + static_cast<float>(blockIdx.x % 8) / 8);
    };
    return index >= ends && index < walk.tiles() - ends && before(index + 1) > before(index);
  };
  for (int step = 0; step < p.op.steps; ++step) {
    walk.take_step(step, [&](const Visit& v) {
      Barrier& full = shared.full[v.stage];
      shared.empty[v.stage].wait(v.parity ^ 1);
      if (Shared::kScaled && !v.resident)
        shared.scales[v.stage].fetch(weight, {weight, 0, v.column}, 0, full, l2_policy(false));
      __syncwarp();
      if (!is_elected()) return;
      full.arrive_expecting(v.resident ? 0 : sizeof shared.stage(0).tile);
      if (!v.resident)
        copy_box(shared.stage(v.stage).tile, p.projection, {0, v.column, 0}, full, l2_policy(!is_kept(v.index)));
    });
  }
}

template <WeightFormat kFormat, int kRequests>
__device__ void fetch_base(const Params& p, Shared<kFormat, kRequests>& shared, Walk walk) {
  wait_for_predecessor();
  for (int step = 0; step < p.op.steps; ++step) {
    walk.take_step(step, [&](const Visit& v) {
      shared.empty[v.stage].wait(v.parity ^ 1);
      auto& base = shared.stage(v.stage).base;
      shared.full[v.stage].arrive_expecting(sizeof base);
      copy_box(&base, p.base, {v.column * int{sizeof(Bf16)}, first_request<kRequests>(), step}, shared.full[v.stage],
               l2_policy(true));
    });
  }
}

/// The blocks' additions come to exactly 2^31, so the top bit flips once all have come, and nothing needs resetting.
/// No other rank is involved, and the launch guarantees that all blocks run, so the host's deadline is enough.
__device__ void sync_grid(uint32_t* counter, int threads) {
  named_barrier_sync(threads);
  if (threadIdx.x == 0) {
    const bool is_first = blockIdx.x == 0 && blockIdx.y == 0;
    const uint32_t before = add_releasing(counter, is_first ? 0x80000000 - (gridDim.x * gridDim.y - 1) : 1);
    while (((before ^ load_acquiring(counter)) & 0x80000000) == 0) {
    }
  }
  named_barrier_sync(threads);
}

/// A warp takes a request at a time. Past the block's last, that one repeats.
template <WeightFormat kFormat, int kRequests>
__device__ void share_embeddings(const Params& p, int step, Shared<kFormat, kRequests>& shared) {
  constexpr int kWarps = Shared<kFormat, kRequests>::kWarps;
  Vector rows[ceil_div(kRequests, kWarps)];
#pragma unroll
  for (int i = 0; i * kWarps < kRequests; ++i) {
    const int request = min(first_request<kRequests>() + min(i * kWarps + warp(), kRequests - 1), p.op.base.rows - 1);
    const Candidate previous = load_from_l2(p.op.previous + (step * p.op.base.rows + request));
    rows[i] = load_vector(p.op.embedding.row(token_of(previous)) + lane() * kVectorWidth);
  }
#pragma unroll
  for (int i = 0; i * kWarps < kRequests; ++i) {
    const int place = i * kWarps + warp();
    if (place >= kRequests) break;
    if constexpr (kFormat == WeightFormat::kFp8) {
      const QuantisedVector run = quantise_run(Floats::of(rows[i]));
      shared.embeddings[lane() / kLanesPerRun].store_quants(place, run.quants);
      shared.embedding_scales[lane() / kLanesPerRun][place] = run.scale;
    } else {
      shared.embeddings[lane() / 8].at(place, lane() % 8) = rows[i];
    }
  }
  fence_for_async_readers();
  named_barrier_sync(kWarps * kWarpSize);
}

/// The tile's base logits are rows by request, so they are read transposed. Past the batch's end, the last repeats.
template <int kRequests>
__device__ void start_from(TokenSlab<kRequests>& base, int requests, float (&sums)[kRequests / 2]) {
#pragma unroll
  for (int j = 0; j < kRequests / 8; j += 2) {
    const int request = min(8 * j + lane() / 16 * 8 + lane() % 8, requests - 1);
    const uint4 words = load_tiles_transposed(&base.at(request, warp() % 4 * 2 + lane() / 8 % 2));
    const Floats values = Floats::of(words);
#pragma unroll
    for (int i = 0; i < 8 && 4 * j + i < kRequests / 2; ++i) sums[4 * j + i] = values.values[i];
  }
}

template <WeightFormat kFormat, int kRequests>
__device__ void consume(const Params& p, Shared<kFormat, kRequests>& shared, Walk walk) {
  using Memory = Shared<kFormat, kRequests>;
  RunningArgmax<kRequests> argmax(p.op, first_request<kRequests>());
  wait_for_predecessor();
  for (int step = 0; step < p.op.steps; ++step) {
    if (step > 0) sync_grid(p.grid_barrier, Memory::kWarps * kWarpSize);
    if (step + 1 == p.op.steps) let_successor_start();
    share_embeddings(p, step, shared);
    walk.take_step(step, [&](const Visit& v) {
      if (v.stage % Memory::kWarpgroups != warp() / 4) return;
      auto& stage = shared.stage(v.stage);
      shared.full[v.stage].wait(v.parity);
      float sums[kRequests / 2];
      start_from(stage.base, min(kRequests, p.op.base.rows - first_request<kRequests>()), sums);
#pragma unroll
      for (int slab = 0; slab < Memory::kSlabs; ++slab) {
        const int run = slab * kRuns / Memory::kSlabs;
        SlabGemm<kFormat, kRequests>{stage.tile[slab], shared.scales[Memory::kScaled ? v.stage : 0].words + run,
                                     shared.embeddings + slab * Memory::kTokenSlabs / Memory::kSlabs,
                                     shared.embedding_scales[run]}
            .add_to(sums);
      }
      __syncwarp();
      if (lane() == 0) shared.empty[v.stage].arrive();
      argmax.consider(step, v.column + warp() % 4 * 16 + quad(), sums);
      __syncwarp();
    });
    argmax.publish(step, Memory::kWarps, shared.bests);
  }
}

template <WeightFormat kFormat, int kRequests>
constexpr int kThreads = (Shared<kFormat, kRequests>::kWarps + 2) * kWarpSize;

template <WeightFormat kFormat, int kRequests>
__global__ __launch_bounds__(kThreads<kFormat, kRequests>,
                             kRequests == 8 ? 2 : 1) void markov_chain_kernel(const __grid_constant__ Params p) {
  extern __shared__ Slab memory[];
  auto& shared = *reinterpret_cast<Shared<kFormat, kRequests>*>(memory);
  constexpr int kConsumerWarps = Shared<kFormat, kRequests>::kWarps;
  if (threadIdx.x == kConsumerWarps * kWarpSize) {
    prefetch_map(p.projection);
    prefetch_map(p.base);
  }
  if (is_elected()) {
    for (int stage = warp(); stage < p.stages; stage += kConsumerWarps + 2) {
      shared.full[stage].init(2);
      shared.empty[stage].init(kWarpgroupSize / kWarpSize);
    }
    fence_for_async_readers();
  }
  __syncthreads();

  const Walk walk(p.op.vocabulary.size(), p.op.first_step, p.stages);
  if (warp() < kConsumerWarps) {
    consume(p, shared, walk);
  } else if (warp() == kConsumerWarps) {
    fetch_projection(p, shared, walk);
  } else if (is_elected()) {
    fetch_base(p, shared, walk);
  }
}

template <WeightFormat kFormat, int kRequests>
void launch_steps(const Stream& stream, const MarkovChain& op, uint32_t* grid_barrier) {
  using Memory = Shared<kFormat, kRequests>;
  using Stage = typename Memory::Stage;
  // Half of the L2, whose two sides each keep a copy of what is read from both.
  constexpr float kKeptBytes = 24e6F;
  // A lone step leaves room for the kernel before it, so that it can fetch while that one runs.
  const int room = stream.max_shared_bytes - int{sizeof(Memory)} - (op.steps > 1 ? 0 : 24 << 10);
  const int tiles = std::max(1, ceil_div(op.vocabulary.size(), kSlabRows));
  const int groups = ceil_div(op.base.rows, kRequests);
  const int tiles_each = ceil_div(tiles, std::max(1, stream.sm_count / groups));
  const int blocks = ceil_div(tiles, tiles_each);
  const int stages = std::min({room / int{sizeof(Stage)}, kMaxStages, tiles_each});
  const int always_fetched = blocks * std::max(1, op.steps > 1 ? tiles_each - 2 * stages : tiles_each);

  const Params params{
      .projection = map_slabs(rows_of(op.projection).first, Memory::kSlabs),
      .base = make_tensor_map({as_bytes(op.base), op.steps, op.base.cols * int64_t{sizeof(Bf16)}}, kRequests),
      .op = op,
      .stages = stages,
      .kept = std::min(1.0F, kKeptBytes / sizeof(Stage::tile) / static_cast<float>(always_fetched)),
      .grid_barrier = grid_barrier};
  const Grid grid{.blocks = dim3(blocks, groups),
                  .threads = kThreads<kFormat, kRequests>,
                  .shared_bytes = int{sizeof(Memory)} + stages * int{sizeof(Stage)},
                  .all_at_once = op.steps > 1};
  launch(stream, markov_chain_kernel<kFormat, kRequests>, grid, params);
}

template <WeightFormat kFormat>
auto* launcher_for(int requests) {
  return requests <= 8    ? launch_steps<kFormat, 8>
         : requests <= 32 ? launch_steps<kFormat, 32>
                          : launch_steps<kFormat, 64>;
}

}  // namespace

void markov_chain(const Stream& stream, const MarkovChain& op, uint32_t* grid_barrier) {
  const WeightFormat format = op.projection.format;
  (format == WeightFormat::kFp8    ? launcher_for<WeightFormat::kFp8>(op.base.rows)
   : format == WeightFormat::kInt8 ? launch_steps<WeightFormat::kInt8, 8>
                                   : launcher_for<WeightFormat::kBf16>(op.base.rows))(stream, op, grid_barrier);
}

}  // namespace dspark::cuda::hopper
