// The portable MLA kernel, for any latent up to 512 wide; narrower ones are filled out with zeros.
//
// A tile's queries and outputs stay in registers, which leaves 91 KB of shared memory for the keys: within reach of
// every GPU since Ampere. No warp can hold 16 whole rows, so two warps share them. Each scores half of the channels,
// they add their scores, and each then sums half of the value columns.

#include "kernels/cuda/common/attention_tile.cuh"
#include "kernels/cuda/common/quants.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kRowWarps = kQueryTile / 16;
constexpr int kThreads = 2 * kRowWarps * kWarpSize;
constexpr int kKeys = 32;
constexpr int kHalfRow = kMaxGpuCacheRowWidth / 2;

/// The extra vector spreads a column's rows over all banks.
using KeyTile = Bf16[kKeys][kMaxGpuCacheRowWidth + kVectorWidth];
using HalfQueries = uint4[kHalfRow / 16];
using Scores = float[kKeys / 2];
using Probabilities = uint32_t[kKeys / 4];

struct Shared {
  KeyTile keys[2];
  float4 scores[2 * kRowWarps][kKeys / 8][kWarpSize];
};

__device__ int half() { return warp() / kRowWarps; }

/// The first of this lane's two queries.
__device__ int first_query() { return static_cast<int>(blockIdx.x) * kQueryTile + warp() % kRowWarps * 16 + quad(); }

__device__ void load_queries(const MlaAttention& op, Range rows, HalfQueries& queries) {
  const Matrix<const Bf16> all{op.queries + int64_t{rows.begin} * op.heads * op.cache.row_width(),
                               rows.size() * op.heads, op.cache.row_width()};
  const auto pair = [&](int row, int col) {
    return row < all.rows && col < all.cols ? *reinterpret_cast<const uint32_t*>(all.row(row) + col) : 0;
  };
  const int row = first_query();
#pragma unroll
  for (int step = 0; step < kHalfRow / 16; ++step) {
    const int col = half() * kHalfRow + 16 * step + 2 * quad_lane();
    queries[step] = {pair(row, col), pair(row + 8, col), pair(row, col + 8), pair(row + 8, col + 8)};
  }
}

/// Rows from `count` on become zeros. FP8 latents pass through registers, and so have arrived when it returns.
__device__ void start_loading_keys(const LatentCache& cache, int slot, int count, KeyTile& tile) {
  constexpr int kThreadsPerRow = kThreads / kKeys;
  const auto key = static_cast<int>(threadIdx.x / kThreadsPerRow);
  const LatentRow row = cache.row(slot + key);
#pragma unroll 3
  for (int i = 0; i < kMaxGpuCacheRowWidth / kVectorWidth / kThreadsPerRow; ++i) {
    const int col = (i * kThreadsPerRow + lane() % kThreadsPerRow) * kVectorWidth;
    const bool valid = key < count && col < cache.row_width();
    if (valid && col < cache.latent_width && cache.format == CacheFormat::kFp8) {
      const uint2 quants = *reinterpret_cast<const uint2*>(row.quants() + col);
      store_vector(&tile[key][col], decode_cached(quants, row.scales[col / kScaleRun]));
    } else {
      // In bf16, the latent ends where the key begins.
      copy_async(&tile[key][col], row.key + (valid ? col - cache.latent_width : 0), valid);
    }
  }
}

__device__ void score(const HalfQueries& queries, const KeyTile& keys, Shared& shared, Scores& scores) {
#pragma unroll
  for (int step = 0; step < kHalfRow / 16; ++step) {
#pragma unroll
    for (int j = 0; j < kKeys / 16; ++j) {
      const int col = half() * kHalfRow + 16 * step + lane() / 8 % 2 * 8;
      const uint4 k = load_tiles(&keys[16 * j + lane() / 16 * 8 + lane() % 8][col]);
      mma(&scores[8 * j], queries[step], k.x, k.y);
      mma(&scores[8 * j + 4], queries[step], k.z, k.w);
    }
  }
#pragma unroll
  for (int j = 0; j < kKeys / 8; ++j) {
    shared.scores[warp()][j][lane()] = {scores[4 * j], scores[4 * j + 1], scores[4 * j + 2], scores[4 * j + 3]};
  }
  __syncthreads();
#pragma unroll
  for (int j = 0; j < kKeys / 8; ++j) {
    const float4 other = shared.scores[warp() ^ kRowWarps][j][lane()];
    scores[4 * j] += other.x;
    scores[4 * j + 1] += other.y;
    scores[4 * j + 2] += other.z;
    scores[4 * j + 3] += other.w;
  }
}

__device__ void add_values(const Probabilities& probabilities, const KeyTile& keys, HalfOutput& output) {
#pragma unroll
  for (int step = 0; step < kKeys / 16; ++step) {
    const uint4 packed{probabilities[4 * step], probabilities[4 * step + 1], probabilities[4 * step + 2],
                       probabilities[4 * step + 3]};
#pragma unroll
    for (int j = 0; j < kHalfLatent / 16; ++j) {
      const int col = half() * kHalfLatent + 16 * j + lane() / 16 * 8;
      const uint4 v = load_tiles_transposed(&keys[16 * step + lane() % 16][col]);
      mma(&output[8 * j], packed, v.x, v.y);
      mma(&output[8 * j + 4], packed, v.z, v.w);
    }
  }
}

__device__ void attend(const MlaLaunch& split, const KeySegment& segment, Shared& shared) {
  const MlaAttention& op = split.op;
  const Range rows = op.rows.of(segment.request);
  if (static_cast<int>(blockIdx.x) * kQueryTile >= rows.size() * op.heads) return;
  const int length = op.sequences.lengths[segment.request];
  const int first_page = op.sequences.page_starts[segment.request];
  const Range keys{(segment.pages.begin - first_page) * kPageSize,
                   min(length, (segment.pages.end - first_page) * kPageSize)};
  const auto tile_at = [&](int key) -> KeyTile& { return shared.keys[key / kKeys % 2]; };
  // A page has two tiles.
  const auto after = [&](int key) { return key + kKeys + key / kKeys % 2 * (split.page_step() - 1) * kPageSize; };
  const auto start_loading = [&](int key) {
    const int slot = op.sequences.pages[first_page + key / kPageSize] * kPageSize + key % kPageSize;
    start_loading_keys(op.cache, slot, length - key, tile_at(key));
  };

  start_loading(keys.begin);
  HalfQueries queries;
  load_queries(op, rows, queries);
  OnlineSoftmax softmax(op.scale);
  HalfOutput output{};
  for (int key = keys.begin; key < keys.end; key = after(key)) {
    wait_for_copies();
    __syncthreads();
    if (after(key) < keys.end) start_loading(after(key));
    Scores scores{};
    score(queries, tile_at(key), shared, scores);
    if (!op.mask.shows_all(length, rows.size(), {key, key + kKeys})) {
      OnlineSoftmax::mask(scores, 0, op.visible_keys(length - key, rows.size(), first_query()));
      OnlineSoftmax::mask(scores, 1, op.visible_keys(length - key, rows.size(), first_query() + 8));
    }
    Probabilities probabilities;
    const float first_rescale = softmax.absorb(scores, 0, probabilities);
    shrink(output, first_rescale, softmax.absorb(scores, 1, probabilities));
    add_values(probabilities, tile_at(key), output);
  }
  __syncthreads();  // before the next segment's keys arrive

  const int part_row = segment.part_row(split, static_cast<int>(blockIdx.y));
  Bf16* const first_out = split.destination(rows.begin * op.heads, part_row);
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int query = first_query() + 8 * row;
    const bool real = query < rows.size() * op.heads;
    const bool noted = real && part_row >= 0 && half() == 0;
    const float factor = softmax.finish(row, noted ? split.log_sums + part_row + query : nullptr);
    Bf16* out = first_out + query * op.cache.latent_width + half() * kHalfLatent;
    store_row(output, row, factor, out, real ? op.cache.latent_width - half() * kHalfLatent : 0);
  }
}

__global__ __launch_bounds__(kThreads, 1) void mla_attention_kernel(const MlaLaunch split) {
  extern __shared__ uint4 memory[];
  wait_for_predecessor();
  let_successor_start();
  const auto worker = static_cast<int>(blockIdx.y);
  for (KeySegment segment = KeySegment::before_first(split, worker); segment.advance(split, worker);) {
    attend(split, segment, *reinterpret_cast<Shared*>(memory));
  }
}

}  // namespace

void mla_attention(const Stream& stream, const MlaLaunch& split) {
  launch(stream, mla_attention_kernel, {dim3(split.query_tiles(), split.workers), kThreads, sizeof(Shared)}, split);
}

}  // namespace dspark::cuda
