// MlaQueries in one kernel, for a rank's few heads. As four, each costs more to start and end than to run.
//
// The weights are few enough to wait in registers while the GEMM ahead still runs. A cluster takes a head: each block
// projects 16 of its channels, they exchange those through shared memory, and each applies 64 rows of W_UK. Other
// blocks project and rotate the RoPE channels, or write the cache rows. The query's norm needs no pass of its own: its
// weights go onto the GEMM's input, and its scale onto the sums.

#include "kernels/cuda/common/latent_row.cuh"
#include "kernels/cuda/hopper/kernels.h"
#include "kernels/cuda/hopper/mla_head.cuh"

namespace dspark::cuda::hopper {
namespace {

constexpr int kNopeWidth = kHeadBlocks * kTileOutputs;
constexpr int kRopeWidth = kMaxGpuCacheRowWidth - kMaxGpuLatentWidth;
constexpr int kRopeBlocks = kRopeWidth / kTileOutputs;

/// Every warp holds this many WeightTiles: a projector's are runs of q_b_proj, and an absorber's rows of W_UK.
constexpr int kTilesEach = 2;
constexpr int kProjectors = 6;
constexpr int kAbsorbers = 2;
constexpr int kWarps = kProjectors + kAbsorbers;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kMostQueryRank = kProjectors * kTilesEach * kScaleRun;
static_assert(kHeadBlocks * kAbsorbers * kTilesEach * kTileOutputs == kMaxGpuLatentWidth);

/// The most tokens of one cluster. Each tile of them is another trip to L2, so more go to other clusters.
constexpr int kMostTokens = 2 * kTileTokens;

struct Params {
  MlaQueries op;
  int tokens_each;
};

struct Shared {
  AllGather<kMostTokens, kTileOutputs> queries;
  alignas(Vector) Bf16 norm_weight[kMostQueryRank];
  /// Each projector's terms, for two tiles of tokens in turn.
  float4 sums[2][kProjectors][kWarpSize];
  float squares[2][kProjectors][kTileTokens];
};

/// A block's 16 channels of one head. A quad has two: neighbours, or a RoPE pair.
struct Channels {
  __device__ explicit Channels(const RopeAndCache& op) {
    const int rope_block = (static_cast<int>(blockIdx.y) - op.heads) * kHeadBlocks + static_cast<int>(blockIdx.x);
    rotated = rope_block >= 0;
    head = rotated ? rope_block / kRopeBlocks : static_cast<int>(blockIdx.y);
    pair = (rotated ? rope_block % kRopeBlocks : static_cast<int>(blockIdx.x)) * kTileOutputs / 2 + quad();
    const Rope pairing = rotated && op.rope.turns != nullptr ? op.rope : Rope{};
    first = pairing.first(pair);
    second = pairing.second(pair);
  }

  __device__ QuadRows of(const Weight& to_queries) const {
    const int start = head * (kNopeWidth + kRopeWidth) + (rotated ? kNopeWidth : 0);
    return {to_queries, 0, start + first, start + second};
  }

  bool rotated;
  int head;
  int pair;
  /// Among the head's channels of their kind.
  int first;
  int second;
};

template <WeightFormat kFormat>
__device__ void project(const MlaQueries& op, const Channels& channels, Range tokens, Shared& shared) {
  using Tokens = TokenRun<kFormat>;
  const Matrix<const Bf16> latents = op.query_norm.sum;
  const auto run_of = [](int i) { return warp() * kTilesEach + i; };
  WeightTile<kFormat> weights[kTilesEach];
#pragma unroll
  for (int i = 0; i < kTilesEach; ++i) {
    weights[i].load(op.to_queries.weight, channels.of(op.to_queries.weight), run_of(i), l2_policy(gridDim.z == 1));
  }
  Vector chunks[kTilesEach][kChunks];
  const auto load_tile = [&](int first) {
    const Bf16* row = latents.row(min(first + quad(), tokens.end - 1));
#pragma unroll
    for (int i = 0; i < kTilesEach; ++i) Tokens::load(row, run_of(i), latents.cols, chunks[i]);
  };
  wait_for_predecessor();
  load_tile(tokens.begin);

#pragma unroll 1
  for (int first = tokens.begin, turn = 0; first < tokens.end; first += kTileTokens, turn ^= 1) {
    float sums[4]{};
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kTilesEach; ++i) {
      Floats weighted[kChunks];
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const Floats values = Floats::of(chunks[i][chunk]);
        squares += values.dot(values);
        weighted[chunk] = values * Floats::of(load_vector(shared.norm_weight + Tokens::column(run_of(i), chunk)));
      }
      weights[i].keep_packed();
      weights[i].multiply(Tokens::of(weighted), sums);
    }
    if (first + kTileTokens < tokens.end) load_tile(first + kTileTokens);
    squares += __shfl_xor_sync(kWholeWarp, squares, 1);
    squares += __shfl_xor_sync(kWholeWarp, squares, 2);
    shared.sums[turn][warp()][lane()] = by_token(sums);
    if (quad_lane() == 0) shared.squares[turn][warp()][quad()] = squares;
    named_barrier_sync(kThreads);
  }
}

__device__ int absorber() { return warp() - kProjectors; }

/// An absorber adds the projectors' terms for one of each lane's two tokens, and passes the result on.
__device__ void finish_projection(const MlaQueries& op, const Channels& channels, Range tokens, Shared& shared) {
  const RopeAndCache& rope = op.rope_and_cache;
  const int place = 2 * quad_lane() + absorber();
#pragma unroll 1
  for (int first = tokens.begin, turn = 0; first < tokens.end; first += kTileTokens, turn ^= 1) {
    const int token = first + place;
    const bool real = token < tokens.end;
    Rotor rotor;
    if (real && channels.rotated && rope.rope.turns != nullptr) {
      rotor = {rope.rope, channels.pair, rope.rows.positions[token]};
    }
    __syncwarp();
    named_barrier_sync(kThreads);
    if (!real) continue;

    float2 sum{};
    float squares = 0;
#pragma unroll
    for (int projector = 0; projector < kProjectors; ++projector) {
      sum = add_term(sum, shared.sums[turn][projector][lane()], absorber());
      squares += shared.squares[turn][projector][place];
    }
    const float scale = inverse_rms(squares, op.query_norm.epilogue.norm);
    const uint32_t pair = pack_pair(sum.x * scale, sum.y * scale);
    if (channels.rotated) {
      const float2 turned = rotor(unpack_pair(pair));
      Bf16* out = rope.rotated_query(token, channels.head);
      out[channels.first] = narrow(turned.x);
      out[channels.second] = narrow(turned.y);
    } else {
      reinterpret_cast<uint32_t*>(shared.queries.row(blockIdx.x, token - tokens.begin))[quad()] = pair;
    }
  }
}

/// A quad takes four neighbouring outputs.
template <WeightFormat kFormat>
__device__ void absorb(const MlaQueries& op, const Channels& channels, Range tokens, Shared& shared) {
  const Linear& gemm = op.absorb_keys;
  const int output = (static_cast<int>(blockIdx.x) * kAbsorbers + absorber()) * kTilesEach * kTileOutputs + 4 * quad();
  WeightTile<kFormat> weights[kTilesEach];
#pragma unroll
  for (int i = 0; i < kTilesEach; ++i) {
    const QuadRows rows(gemm.weight, channels.head, output + 2 * i, output + 2 * i + 1);
    weights[i].load(gemm.weight, rows, 0, l2_policy(gridDim.z == 1));
  }
  finish_projection(op, channels, tokens, shared);
  __syncwarp();
  shared.queries.exchange(tokens.size(), absorber() == 0,
                          [] { named_barrier_sync(kAbsorbers * kWarpSize, kFirstFreeBarrier); });

#pragma unroll 1
  for (int first = 0; first < tokens.size(); first += kTileTokens) {
    Vector chunks[kChunks];
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const int col = TokenRun<kFormat>::column(0, i);
      chunks[i] = load_vector(shared.queries.row(col / kTileOutputs, first + quad()) + col % kTileOutputs);
    }
    const auto queries = TokenRun<kFormat>::of(chunks);
    float sums[kTilesEach][4]{};
#pragma unroll
    for (int i = 0; i < kTilesEach; ++i) weights[i].multiply(queries, sums[i]);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = tokens.begin + first + 2 * quad_lane() + i;
      if (token >= tokens.end) break;
      *reinterpret_cast<uint2*>(gemm.out.row(token) + channels.head * kMaxGpuCacheRowWidth + output) = {
          pack_pair(sums[0][i], sums[0][2 + i]), pack_pair(sums[1][i], sums[1][2 + i])};
    }
  }
  __syncwarp();
  shared.queries.leave();
}

/// Half of an SM's registers, so that it fits beside the GEMM ahead.
template <WeightFormat kFormat>
__global__ __launch_bounds__(kThreads, 2) void mla_queries_kernel(const __grid_constant__ Params p) {
  __shared__ Shared shared;
  const MlaQueries& op = p.op;
  let_successor_start();
  const Range tokens = cluster_tokens(p.tokens_each, op.rope_and_cache.rows.count);
  if (blockIdx.y + 1 == gridDim.y) {
    const int token = tokens.begin + warp() * kHeadBlocks + static_cast<int>(blockIdx.x);
    if (token < tokens.end) write_cache_row(op.rope_and_cache, token, 0);
    return;
  }
  const Channels channels(op.rope_and_cache);
  if (channels.head >= op.rope_and_cache.heads) return;

  if (const auto col = static_cast<int>(threadIdx.x) * kVectorWidth; col < kMostQueryRank) {
    const bool real = col < op.query_norm.sum.cols;
    store_vector(shared.norm_weight + col, real ? load_vector(op.query_norm.epilogue.norm.weight + col) : Vector{});
  }
  channels.rotated ? __syncthreads() : shared.queries.expect(tokens.size());
  if (warp() < kProjectors) {
    project<kFormat>(op, channels, tokens, shared);
  } else if (!channels.rotated) {
    absorb<kFormat>(op, channels, tokens, shared);
  } else {
    finish_projection(op, channels, tokens, shared);
  }
}

}  // namespace

bool suits_mla_queries(const MlaQueries& op) {
  const RopeAndCache& rope = op.rope_and_cache;
  const bool rotates_whole_pairs = rope.rope.turns == nullptr || 2 * rope.rope.pairs == kRopeWidth;
  const bool published_shape = op.query_norm.sum && op.query_norm.sum.cols <= kMostQueryRank &&
                               op.absorb_keys.weight.inputs == kNopeWidth && rope.cache.rope_width == kRopeWidth &&
                               rope.cache.latent_width == kMaxGpuLatentWidth && rotates_whole_pairs;
  const WeightFormat format = op.to_queries.weight.format;
  const bool one_format = format == op.absorb_keys.weight.format && format != WeightFormat::kInt8;
  return published_shape && one_format && rope.heads <= kMostFusedHeads && rope.rows.count <= 2 * kMostTokens;
}

void mla_queries(const Stream& stream, const MlaQueries& op) {
  const int heads = op.rope_and_cache.heads;
  const int rows = op.rope_and_cache.rows.count;
  const int clusters = heads + ceil_div(heads * kRopeBlocks, kHeadBlocks) + 1;
  const Params params{op, rows <= kMostTokens ? kTileTokens : kMostTokens};
  const auto kernel_for = [](auto format) { return mla_queries_kernel<decltype(format)::value>; };
  launch_heads(stream, kernel_for, op.to_queries.weight.format, clusters, rows, kThreads, params);
}

}  // namespace dspark::cuda::hopper
