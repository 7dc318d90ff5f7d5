// The portable MLA kernel, for any latent up to 512 wide; narrower ones are filled out with zeros.
//
// A tile's queries and outputs stay in registers, and two teams of four warps take 32 queries each. Reading keys from
// shared memory is the limit, so each of three steps deals a team's work out anew: a warp scores a quarter of the
// channels, takes the softmax of a quarter of the queries, and sums a quarter of the value columns.
//
// Two tiles of keys fit every GPU since Ampere. Where there is room for three, the second team lags half a tile behind,
// so that the tensor cores have its GEMMs to do during the first team's softmax.

#include "kernels/cuda/common/attention_tile.cuh"
#include "kernels/cuda/common/quants.cuh"
#include "kernels/cuda/common/swizzled.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kKeys = 32;
constexpr int kRowVectors = kMaxGpuCacheRowWidth / kVectorWidth;
constexpr int kQuarters = 4;
/// A slab is 64 channels. A warp scores the same quarter of each.
constexpr int kSlabs = kRowVectors / 8;
constexpr int kWarpColumns = kMaxGpuLatentWidth / kQuarters;
constexpr int kTeamQueries = kQueryTile / 2;
static_assert(kThreads == 8 * kKeys, "a thread copies one vector of each slab of one key");

struct KeyTile {
  Swizzled<kKeys, kRowVectors> rows;
  /// Only for FP8.
  float scales[kKeys][kMaxGpuLatentWidth / kScaleRun];

  __device__ Vector& at(unsigned key, unsigned slab, unsigned vector) { return (&rows.at(key, vector))[8 * slab]; }
};

using Queries = uint4[2][kSlabs];
/// Only the first of the lane's two rows is used.
using Scores = float[kKeys / 2];
using Output = float[kTeamQueries / 16][kWarpColumns / 2];

struct alignas(KeyTile) Shared {
  /// For each warp, from the three others of its team: their quarters of its queries' scores.
  float4 scores[kWarps][kQuarters - 1][kKeys / 16][kWarpSize];
  /// Per query: what its output is multiplied by before a tile is added, and at the end.
  float factors[kQueryTile];

  /// They take the place of the scores: 8 keys of a warp's 8 queries lie together.
  __device__ Vector& probabilities(unsigned query, unsigned vector) {
    return reinterpret_cast<Vector*>(scores[query / 8])[8 * vector + query % 8];
  }
  __device__ KeyTile& keys(int stage) { return reinterpret_cast<KeyTile*>(this + 1)[stage]; }

  static constexpr int bytes(int stages) { return static_cast<int>(sizeof(Shared) + stages * sizeof(KeyTile)); }
};
static_assert(Shared::bytes(2) <= 99 << 10);

__device__ int team() { return warp() / kQuarters; }
__device__ void sync_query_half() { named_barrier_sync(kThreads / 2, kFirstFreeBarrier + team()); }

__device__ int first_query() { return static_cast<int>(blockIdx.x) * kQueryTile; }

/// Among the tile's: the query that this lane scores for warp `warp() ^ distance`, which takes its softmax.
__device__ int query_for(int distance) { return 8 * (warp() ^ distance) + quad(); }

__device__ void load_queries(const MlaAttention& op, Range rows, Queries& queries) {
  const Matrix<const Bf16> all{op.queries + int64_t{rows.begin} * op.heads * op.cache.row_width(),
                               rows.size() * op.heads, op.cache.row_width()};
  const auto pair = [&](int distance, int col) {
    const int row = first_query() + query_for(distance);
    return row < all.rows && col < all.cols ? *reinterpret_cast<const uint32_t*>(all.row(row) + col) : 0;
  };
#pragma unroll
  for (int i = 0; i < 2 * kSlabs; ++i) {
    const int first = i / kSlabs * 2;
    const int col = 16 * (i % kSlabs * kQuarters + warp() % kQuarters) + 2 * quad_lane();
    queries[i / kSlabs][i % kSlabs] = {pair(first, col), pair(first + 1, col), pair(first, col + 8),
                                       pair(first + 1, col + 8)};
  }
}

__device__ int own_key() { return static_cast<int>(threadIdx.x / 8); }

/// From the thread's own `row`, which becomes zeros unless it is `real`. An FP8 latent arrives as it is, in the first
/// half of its place.
template <CacheFormat kFormat>
__device__ void start_loading_keys(const LatentCache& cache, const std::byte* row, bool real, KeyTile& tile) {
  const auto* quants = reinterpret_cast<const Vector*>(row) + lane() % 8;
  // In bf16, the latent ends where the key begins.
  const Vector* channels = quants;
  if (kFormat == CacheFormat::kFp8) channels += (cache.key_offset() - 2 * cache.latent_width) / int{sizeof(Vector)};
  const int channels_left = real ? cache.row_width() - lane() % 8 * kVectorWidth : 0;
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
    Vector* const to = &tile.at(own_key(), slab, lane() % 8);
    const int vector = 8 * slab + lane() % 8;
    if (kFormat == CacheFormat::kBf16 || vector * kVectorWidth >= cache.latent_width) {
      copy_async(to, channels + 8 * slab, 64 * slab < channels_left);
    } else if (vector * int{sizeof(Vector)} < cache.latent_width) {
      copy_async(to, quants + 8 * slab, real);
    }
  }
  if (kFormat == CacheFormat::kFp8 && lane() % 8 == 0)
    copy_async(tile.scales[own_key()], row + cache.scales_offset(), real);
}

/// In place, from the end. A warp takes the rows that it copied.
__device__ void widen_keys(int latent_width, KeyTile& tile) {
  __syncwarp();
#pragma unroll 1
  for (int run = kMaxGpuLatentWidth / kScaleRun - 1; run >= 0; --run) {
    const CacheScale scale(tile.scales[own_key()][run]);
    uint2 quants[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      quants[i] = reinterpret_cast<const uint2*>(&tile.at(own_key(), run, 4 * i + lane() % 8 / 2))[lane() % 2];
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int slab = 2 * run + i;
      if (64 * slab + lane() % 8 * kVectorWidth < latent_width)
        tile.at(own_key(), slab, lane() % 8) = scale.decode(quants[i]);
    }
  }
}

/// Keeps the quarter of the warp's own queries, and hands on the others'.
__device__ void score(const Queries& queries, KeyTile& keys, Shared& shared, Scores& scores) {
#pragma unroll
  for (int j = 0; j < kKeys / 16; ++j) {
    float sums[2][8]{};
#pragma unroll
    for (int step = 0; step < kSlabs; ++step) {
      const uint4 k =
          load_tiles(&keys.at(16 * j + lane() / 16 * 8 + lane() % 8, step, warp() % kQuarters * 2 + lane() / 8 % 2));
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        mma(&sums[m][0], queries[m][step], k.x, k.y);
        mma(&sums[m][4], queries[m][step], k.z, k.w);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[value_index(0, 4 * j + i)] = sums[0][value_index(0, i)];
#pragma unroll
    for (int distance = 1; distance < kQuarters; ++distance) {
      const auto sum = [&](int i) { return sums[distance / 2][value_index(distance % 2, i)]; };
      shared.scores[warp() ^ distance][distance - 1][j][lane()] = {sum(0), sum(1), sum(2), sum(3)};
    }
  }
}

/// Every warp adds the quarters in the same order.
__device__ void add_quarters(const Shared& shared, Scores& scores) {
#pragma unroll
  for (int j = 0; j < kKeys / 16; ++j) {
    const auto of = [&](int distance) { return shared.scores[warp()][distance - 1][j][lane()]; };
    const float4 a = of(1);
    const float4 b = of(2);
    const float4 c = of(3);
    const auto add = [&](int i, float near, float far) {
      float& own = scores[value_index(0, 4 * j + i)];
      own = own + near + far;
    };
    add(0, a.x, b.x + c.x);
    add(1, a.y, b.y + c.y);
    add(2, a.z, b.z + c.z);
    add(3, a.w, b.w + c.w);
  }
}

/// Hands the probabilities to the team, and makes the output ready to take the tile's values.
__device__ void share_softmax(OnlineSoftmax& softmax, const Scores& scores, Shared& shared, Output& output) {
  uint32_t probabilities[kKeys / 4];
  const float rescale = softmax.absorb(scores, 0, probabilities);
  __syncwarp();
#pragma unroll
  for (int j = 0; j < kKeys / 8; ++j) {
    reinterpret_cast<uint32_t*>(&shared.probabilities(query_for(0), j))[quad_lane()] = probabilities[2 * j];
  }
  if (quad_lane() == 0) shared.factors[query_for(0)] = rescale;
  sync_query_half();
  const float* factors = &shared.factors[team() * kTeamQueries + quad()];
#pragma unroll
  for (int m = 0; m < kTeamQueries / 16; ++m) rescale_output(output[m], factors[16 * m], factors[16 * m + 8]);
}

__device__ void add_values(Shared& shared, KeyTile& keys, Output& output) {
#pragma unroll
  for (int step = 0; step < kKeys / 16; ++step) {
    uint4 probabilities[kTeamQueries / 16];
#pragma unroll
    for (int m = 0; m < kTeamQueries / 16; ++m) {
      const int query = team() * kTeamQueries + 16 * m + lane() % 16;
      probabilities[m] = load_tiles(&shared.probabilities(query, 2 * step + lane() / 16));
    }
#pragma unroll
    for (int j = 0; j < kWarpColumns / 16; ++j) {
      const int slab = warp() % kQuarters * kWarpColumns / 64 + j / 4;
      const uint4 v = load_tiles_transposed(&keys.at(16 * step + lane() % 16, slab, j % 4 * 2 + lane() / 16));
#pragma unroll
      for (int m = 0; m < kTeamQueries / 16; ++m) {
        mma(&output[m][8 * j], probabilities[m], v.x, v.y);
        mma(&output[m][8 * j + 4], probabilities[m], v.z, v.w);
      }
    }
  }
}

__device__ void finish(const MlaLaunch& split, const KeySegment& segment, const OnlineSoftmax& softmax, Shared& shared,
                       const Output& output) {
  const MlaAttention& op = split.op;
  const Range rows = op.rows.of(segment.request);
  const int queries = rows.size() * op.heads - first_query();
  const int part_row = segment.part_row(split, static_cast<int>(blockIdx.y));
  const bool noted = part_row >= 0 && query_for(0) < queries;
  const float factor = softmax.finish(0, noted ? split.lse + part_row + first_query() + query_for(0) : nullptr);
  __syncthreads();  // no warp still reads the factors, or the keys that the next segment overwrites
  if (quad_lane() == 0) shared.factors[query_for(0)] = factor;
  __syncthreads();

  const int width = op.cache.latent_width;
  const int col = warp() % kQuarters * kWarpColumns;
  Bf16* const out = split.destination(rows.begin * op.heads, part_row) + first_query() * width + col;
#pragma unroll
  for (int i = 0; i < kTeamQueries / 8; ++i) {
    const int query = team() * kTeamQueries + 8 * i + quad();
    store_row(output[i / 2], i % 2, shared.factors[query], out + query * width, query < queries ? width - col : 0);
  }
}

template <CacheFormat kFormat>
__device__ void attend(const MlaLaunch& split, const KeySegment& segment, int stages, Shared& shared) {
  const MlaAttention& op = split.op;
  const Range rows = op.rows.of(segment.request);
  if (first_query() >= rows.size() * op.heads) return;
  const int length = op.sequences.lengths[segment.request];
  const int first_page = op.sequences.page_starts[segment.request];
  const Range keys{(segment.pages.begin - first_page) * kPageSize,
                   min(length, (segment.pages.end - first_page) * kPageSize)};
  // A page has two tiles.
  const auto after = [&](int key) { return key + kKeys + (key & kKeys) * 2 * (split.page_step() - 1); };
  const auto row_at = [&](unsigned key) {
    const int slot = op.sequences.pages[first_page + key / kPageSize] * kPageSize + key % kPageSize + own_key();
    return static_cast<const std::byte*>(op.cache.row(slot).start);
  };
  const auto next = [stages](int stage) { return stage + 1 < stages ? stage + 1 : 0; };
  const auto start_loading = [&](int key, int stage) {
    if (key < keys.end)
      start_loading_keys<kFormat>(op.cache, row_at(key), key + own_key() < length, shared.keys(stage));
  };
  // The teams meet once for each tile: when it has come, and the next can be fetched.
  const auto take_tile = [&](int key, int stage) {
    wait_for_copies();
    if (kFormat == CacheFormat::kFp8 && key < keys.end) widen_keys(op.cache.latent_width, shared.keys(stage));
    named_barrier_sync(kThreads);
    start_loading(after(key), next(stage));
  };

  start_loading(keys.begin, 0);
  Queries queries;
  load_queries(op, rows, queries);
  OnlineSoftmax softmax(op.scale);
  Output output{};
  const bool lags = stages > 2 && uniform_warp() >= kQuarters;
  if (lags) take_tile(keys.begin, 0);
  for (int key = keys.begin, stage = 0; key < keys.end; key = after(key), stage = next(stage)) {
    lags ? sync_query_half() : take_tile(key, stage);
    Scores scores;
    score(queries, shared.keys(stage), shared, scores);
    lags ? take_tile(after(key), next(stage)) : sync_query_half();
    add_quarters(shared, scores);
    if (!op.mask.shows_all(length, rows.size(), {key, key + kKeys})) {
      OnlineSoftmax::mask(scores, 0, op.visible_keys(length - key, rows.size(), first_query() + query_for(0)));
    }
    share_softmax(softmax, scores, shared, output);
    add_values(shared, shared.keys(stage), output);
  }
  if (stages > 2 && !lags) named_barrier_sync(kThreads);
  finish(split, segment, softmax, shared, output);
}

template <CacheFormat kFormat>
__global__ __launch_bounds__(kThreads, 1) void mla_attention_kernel(const __grid_constant__ MlaLaunch split,
                                                                    int stages) {
  extern __shared__ Shared memory[];
  wait_for_predecessor();
  let_successor_start();
  const auto worker = static_cast<int>(blockIdx.y);
  for (KeySegment segment = KeySegment::before_first(split, worker); segment.advance(split, worker);) {
    attend<kFormat>(split, segment, stages, *memory);
  }
}

}  // namespace

void mla_attention(const Stream& stream, const MlaLaunch& split) {
  const bool fp8 = split.op.cache.format == CacheFormat::kFp8;
  const bool lags = split.query_rows > kTeamQueries && Shared::bytes(3) <= stream.max_shared_bytes;
  const int stages = lags ? 3 : 2;
  launch(stream, fp8 ? mla_attention_kernel<CacheFormat::kFp8> : mla_attention_kernel<CacheFormat::kBf16>,
         {dim3(split.query_tiles(), split.workers), kThreads, Shared::bytes(stages)}, split, stages);
}

}  // namespace dspark::cuda
