// GQA on Hopper. One thread streams pages through a ring by TMA, and runs on from one request to the next, so memory
// stays busy while a request's output is written. Each warpgroup keeps 64 queries and their outputs in registers, and
// wgmma reads keys and values where they landed.
//
// A warpgroup takes its two GEMMs and the softmax in turn. Another one on the SM fills the gaps: a second block in a
// round, where reading the cache is the limit, and a second warpgroup on the same pages in a prompt, where arithmetic
// is.
#include "kernels/cuda/common/gqa_tile.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/hopper/kernels.h"
#include "kernels/cuda/hopper/tma.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"

namespace dspark::cuda::hopper {
namespace {

/// Under half of an SM, so that two blocks fit, or one beside the GEMM that follows.
constexpr int kRingBytes = 96 << 10;

struct Params {
  CUtensorMap cache;  // [KV heads, slots, key + value], in boxes of one slab
  GqaLaunch split;
};

template <int kHeadDim>
struct Shared {
  static constexpr int kSlabs = kHeadDim / kSlabColumns;
  /// The keys' slabs, then the values'.
  using Page = Slab[2 * kSlabs];
  static constexpr int kStages = kRingBytes / sizeof(Page);

  Page pages[kStages];
  Barrier full[kStages];
  Barrier empty[kStages];
};

template <int kHeadDim, int kQueries>
__device__ void fetch_pages(const Params& p, Shared<kHeadDim>& shared) {
  using Memory = Shared<kHeadDim>;
  const GqaCache& cache = p.split.op.cache;
  // Only the blocks of other query tiles read the same keys.
  const uint64_t policy = l2_policy(static_cast<int>(gridDim.x) == cache.heads);
  prefetch_map(p.cache);
  RingCursor ring = RingCursor::of_producer();
  bool waited = false;
  for_each_tile<kQueries>(p.split, [&](const GqaTile& tile) {
    const int step = p.split.page_step();
    const auto slot_of = [&](int index) { return p.split.sequences.pages[index] * kPageSize; };
    if (!waited) {
      // The newest rows may not be written yet, but L2 stays coherent.
      for (int i = 0, index = tile.pages.begin; i < Memory::kStages && index < tile.pages.end; ++i, index += step) {
        prefetch_to_l2(cache.row(tile.kv_head, slot_of(index)).start, sizeof(typename Memory::Page), policy);
      }
      wait_for_predecessor();
      waited = true;
    }
    for (int index = tile.pages.begin; index < tile.pages.end; index += step, ring.advance(Memory::kStages)) {
      const int slot = slot_of(index);
      shared.empty[ring.stage].wait(ring.parity);
      shared.full[ring.stage].arrive_expecting(sizeof(typename Memory::Page));
#pragma unroll
      for (int slab = 0; slab < 2 * Memory::kSlabs; ++slab) {
        copy_box(&shared.pages[ring.stage][slab], p.cache,
                 {slab * kSlabRowBytes, cache.blocks.token_of(slot), tile.kv_head}, cache.blocks.block_of(slot),
                 shared.full[ring.stage], policy);
      }
    }
  });
}

/// A probability of zero does not cancel a NaN, so the values past a request's end must go. Each warpgroup does so for
/// itself, which writes the same zeros twice but needs no barrier between them.
template <int kSlabs>
__device__ void clear_values_from(int first_row, Slab* values) {
  constexpr int kVectorsPerRow = kSlabColumns / kVectorWidth;
  for (auto i = static_cast<int>(first_row * kVectorsPerRow + threadIdx.x % kWarpgroupSize);
       i < kPageSize * kVectorsPerRow; i += kWarpgroupSize) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) values[slab].rows[i / kVectorsPerRow][i % kVectorsPerRow] = {};
  }
  fence_for_async_readers();
  sync_warpgroup();
}

template <int kHeadDim>
__device__ void attend(const GqaLaunch& split, const GqaTile& tile, Shared<kHeadDim>& shared, RingCursor& ring) {
  using Memory = Shared<kHeadDim>;
  GqaWarp<kHeadDim> mine(split.op, tile);
  for (int index = tile.pages.begin; index < tile.pages.end;
       index += split.page_step(), ring.advance(Memory::kStages)) {
    Slab* const page = shared.pages[ring.stage];
    const auto keys = Operand::of_slabs(page);
    const auto values = Operand::of_slabs(page + Memory::kSlabs);
    shared.full[ring.stage].wait(ring.parity);
    if (const int rows = tile.keys_from(index); rows < kPageSize)
      clear_values_from<Memory::kSlabs>(rows, page + Memory::kSlabs);

    typename GqaWarp<kHeadDim>::Scores scores{};
    run_wgmmas(scores, [&] {
#pragma unroll
      for (int step = 0; step < kHeadDim / kWgmmaDepth; ++step)
        wgmma(scores, mine.queries[step], keys.at(step_offset(step)));
    });
    typename GqaWarp<kHeadDim>::Probabilities probabilities;
    mine.absorb(split.op.mask, tile, index, scores, probabilities);
    uint4 operands[kPageSize / kWgmmaDepth];
#pragma unroll
    for (int step = 0; step < kPageSize / kWgmmaDepth; ++step) pin(operands[step] = operand_of(probabilities, step));
    run_wgmmas(mine.output, [&] {
#pragma unroll
      for (int step = 0; step < kPageSize / kWgmmaDepth; ++step) {
        wgmma<true>(mine.output, operands[step], values.at(step * kWgmmaDepth * kSlabRowBytes));
      }
    });
    if (lane() == 0) shared.empty[ring.stage].arrive();
  }
  mine.finish(split, tile);
}

template <int kHeadDim, int kQueries>
__global__ __launch_bounds__(2 * kQueries + kWarpSize,
                             kQueries > kQueryTile
                                 ? 1
                                 : kGqaBlocksPerSm) void gqa_attention_kernel(const __grid_constant__ Params p) {
  constexpr int kConsumerWarps = kQueries / 16;
  extern __shared__ Slab memory[];
  auto& shared = *reinterpret_cast<Shared<kHeadDim>*>(memory);
  let_successor_start();
  if (threadIdx.x < Shared<kHeadDim>::kStages) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(kConsumerWarps);
    fence_for_async_readers();
  }
  __syncthreads();

  if (uniform_warp() < kConsumerWarps) {
    RingCursor ring;
    for_each_tile<kQueries>(p.split, [&](const GqaTile& tile) {
      wait_for_predecessor();
      attend(p.split, tile, shared, ring);
    });
    // A block without work leaves at once, which frees its room for the next GEMM. One must stay, for the grid to wait.
    if (blockIdx.x == 0 && blockIdx.y == 0) wait_for_predecessor();
  } else if (is_elected()) {
    fetch_pages<kHeadDim, kQueries>(p, shared);
    if (kQueries == kQueryTile) prefetch_upcoming(p.split.op.upcoming);
  }
}

template <int kHeadDim, int kQueries>
void launch_tiles(const Stream& stream, const Params& params) {
  const GqaLaunch& split = params.split;
  const Grid grid{dim3(split.blocks_per_worker(kQueries), split.workers), 2 * kQueries + kWarpSize,
                  sizeof(Shared<kHeadDim>)};
  launch(stream, gqa_attention_kernel<kHeadDim, kQueries>, grid, params);
}

template <int kQueries>
auto* launcher_for(int head_dim) {
  return head_dim == 64 ? launch_tiles<64, kQueries> : launch_tiles<128, kQueries>;
}

}  // namespace

void gqa_attention(const Stream& stream, const GqaLaunch& split) {
  const GqaCache& cache = split.op.cache;
  const Matrix<const std::byte> rows{cache.data, cache.blocks.tokens, cache.row_bytes(), cache.blocks.token_stride};
  const Params params{make_tensor_map({rows, cache.heads, cache.blocks.head_stride}, kPageSize, 1, &cache.blocks),
                      split};
  (split.op.is_prefill ? launcher_for<kPromptQueryTile>(cache.head_dim) : launcher_for<kQueryTile>(cache.head_dim))(
      stream, params);
}

}  // namespace dspark::cuda::hopper
