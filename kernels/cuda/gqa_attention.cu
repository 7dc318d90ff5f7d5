// The portable GQA kernel, in the manner of FlashAttention 2: each warp keeps 16 queries and their outputs in
// registers, and the block copies the next page while they work on this one. Heads are filled out with zeros to 64 or
// 128 channels.
#include "kernels/cuda/common/gqa_tile.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/quants.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

/// Each row has the key, then the value. The extra vector spreads a column's rows over all banks.
template <int kHeadDim>
using Page = Bf16[kPageSize][2 * kHeadDim + kVectorWidth];

/// Rows from `count` on become zeros. FP8 rows pass through registers, and so have arrived when it returns.
template <int kHeadDim, int kThreads>
__device__ void start_loading(const GqaCache& cache, int kv_head, int slot, int count, Page<kHeadDim>& page) {
  constexpr int kThreadsPerRow = 2 * kHeadDim / kVectorWidth;
  const int place = static_cast<int>(threadIdx.x) % kThreadsPerRow * kVectorWidth;
  const int part = place / kHeadDim;
  const int col = place % kHeadDim;
#pragma unroll 8
  for (int first = 0; first < kPageSize; first += kThreads / kThreadsPerRow) {
    const int key = first + static_cast<int>(threadIdx.x) / kThreadsPerRow;
    const KvRow row = cache.row(kv_head, slot + key);
    const bool valid = key < count && col < cache.head_dim;
    if (valid && cache.format == CacheFormat::kFp8) {
      const uint2 quants = *reinterpret_cast<const uint2*>(row.quants(part) + col);
      store_vector(&page[key][place], decode_cached(quants, row.scale(part)));
    } else {
      copy_async(&page[key][place], valid ? row.values(part) + col : row.values(0), valid);
    }
  }
}

template <int kHeadDim>
__device__ void attend_to_page(const GqaAttention& op, const GqaTile& tile, int index, const Page<kHeadDim>& page,
                               GqaWarp<kHeadDim>& mine) {
  typename GqaWarp<kHeadDim>::Scores scores{};
#pragma unroll
  for (int step = 0; step < kHeadDim / 16; ++step) {
#pragma unroll
    for (int j = 0; j < kPageSize / 16; ++j) {
      const uint4 k = load_tiles(&page[16 * j + lane() / 16 * 8 + lane() % 8][16 * step + lane() / 8 % 2 * 8]);
      mma(&scores[8 * j], mine.queries[step], k.x, k.y);
      mma(&scores[8 * j + 4], mine.queries[step], k.z, k.w);
    }
  }
  typename GqaWarp<kHeadDim>::Probabilities probabilities;
  mine.absorb(op.mask, tile, index, scores, probabilities);
#pragma unroll
  for (int step = 0; step < kPageSize / 16; ++step) {
#pragma unroll
    for (int j = 0; j < kHeadDim / 16; ++j) {
      const uint4 v = load_tiles_transposed(&page[16 * step + lane() % 16][kHeadDim + 16 * j + lane() / 16 * 8]);
      mma(&mine.output[8 * j], operand_of(probabilities, step), v.x, v.y);
      mma(&mine.output[8 * j + 4], operand_of(probabilities, step), v.z, v.w);
    }
  }
}

template <int kHeadDim, int kQueries>
__global__ __launch_bounds__(
    2 * kQueries,
    kQueries > kQueryTile
        ? 1
        : portable_gqa_blocks_per_sm(kHeadDim)) void gqa_attention_kernel(const __grid_constant__ GqaLaunch split) {
  extern __shared__ uint4 memory[];
  auto* pages = reinterpret_cast<Page<kHeadDim>*>(memory);
  const GqaAttention& op = split.op;
  wait_for_predecessor();
  let_successor_start();

  for_each_tile<kQueries>(split, [&](const GqaTile& tile) {
    const auto load = [&](int index, int stage) {
      start_loading<kHeadDim, 2 * kQueries>(op.cache, tile.kv_head, split.sequences.pages[index] * kPageSize,
                                            tile.keys_from(index), pages[stage]);
    };
    load(tile.pages.begin, 0);
    GqaWarp<kHeadDim> mine(op, tile);
    for (int index = tile.pages.begin, stage = 0; index < tile.pages.end; index += split.page_step(), stage ^= 1) {
      wait_for_copies();
      __syncthreads();
      if (const int next = index + split.page_step(); next < tile.pages.end) load(next, stage ^ 1);
      if (mine.has_queries(tile)) attend_to_page<kHeadDim>(op, tile, index, pages[stage], mine);
    }
    __syncthreads();  // before the next tile's keys arrive
    mine.finish(split, tile);
  });
}

template <int kHeadDim, int kQueries>
void launch_tiles(const Stream& stream, const GqaLaunch& split) {
  const Grid grid{dim3(split.blocks_per_worker(kQueries), split.workers), 2 * kQueries, 2 * sizeof(Page<kHeadDim>)};
  launch(stream, gqa_attention_kernel<kHeadDim, kQueries>, grid, split);
}

template <int kQueries>
auto* launcher_for(int head_dim) {
  return head_dim <= 64 ? launch_tiles<64, kQueries> : launch_tiles<kMaxGpuHeadDim, kQueries>;
}

}  // namespace

void gqa_attention(const Stream& stream, const GqaLaunch& split) {
  const int head_dim = split.op.cache.head_dim;
  (split.op.is_prefill ? launcher_for<kPromptQueryTile>(head_dim) : launcher_for<kQueryTile>(head_dim))(stream, split);
}

}  // namespace dspark::cuda
