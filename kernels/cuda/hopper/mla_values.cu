// The merge of attention's parts and W_UV in one kernel, for a rank's few heads. A cluster takes a head: each block
// merges some of the tokens, they exchange those through shared memory, and each applies 16 rows of W_UV.

#include "kernels/cuda/common/attention_merge.cuh"
#include "kernels/cuda/hopper/kernels.h"
#include "kernels/cuda/hopper/mla_head.cuh"

namespace dspark::cuda::hopper {
namespace {

static_assert(kTileTokens == kHeadBlocks, "each block merges one token of a tile");
constexpr int kRuns = kMaxGpuLatentWidth / kScaleRun;
constexpr int kRowVectors = kMaxGpuLatentWidth / kVectorWidth;
constexpr int kThreads = 256;
constexpr int kTilesAtOnce = kThreads / kWarpSize / kRuns;
/// The most tokens of one cluster, whose threads then merge a vector each.
constexpr int kMostTokens = kHeadBlocks * kThreads / kRowVectors;

struct Params {
  KeySplit split;
  Linear gemm;
  /// 8, 16 or 32.
  int tokens_each;
};

struct Shared {
  AllGather<kMostTokens / kHeadBlocks, kMaxGpuLatentWidth> attended;
  float4 sums[kMostTokens / kTileTokens][kRuns][kWarpSize];
};

__device__ int head() { return static_cast<int>(blockIdx.y); }

__device__ void merge(const Params& p, Range tokens, Shared& shared) {
  const int team_size = kMostTokens / p.tokens_each;
  const int team = static_cast<int>(threadIdx.x) / team_size;
  const int place = team / kRowVectors * kHeadBlocks + static_cast<int>(blockIdx.x);
  const int col = team % kRowVectors * kVectorWidth;
  const int token = min(tokens.begin + place, tokens.end - 1);
  const int block_rows = p.gemm.in.rows / p.split.sequences.count;
  const int request = token / block_rows;
  const Range sharers = p.split.sharers_of(request);
  shared.attended.expect(ceil_div(tokens.size(), kHeadBlocks));
  wait_for_predecessor();
  if (place >= tokens.size()) return;

  const int first = head() * kMaxGpuLatentWidth + col;
  const Vector merged = sharers.size() == 1 ? load_vector(p.gemm.in.row(token) + first)
                                            : merge_parts<8>(p.split, request, sharers,
                                                             token % block_rows * p.gemm.in.cols + first, team_size);
  if (lane() % team_size == 0) store_vector(shared.attended.row(blockIdx.x, place / kHeadBlocks) + col, merged);
}

template <WeightFormat kFormat>
__global__ __launch_bounds__(kThreads, 2) void mla_values_kernel(const __grid_constant__ Params p) {
  __shared__ Shared shared;
  const Linear& gemm = p.gemm;
  let_successor_start();
  const Range tokens = cluster_tokens(p.tokens_each, gemm.in.rows);
  const int tiles = ceil_div(tokens.size(), kTileTokens);
  const int output = static_cast<int>(blockIdx.x) * kTileOutputs + 2 * quad();
  const int run = warp() % kRuns;
  WeightTile<kFormat> weights;
  if (warp() / kRuns < tiles) {
    weights.load(gemm.weight, {gemm.weight, head(), output, output + 1}, run, l2_policy(gridDim.z == 1));
  }
  merge(p, tokens, shared);
  shared.attended.exchange(tiles, warp() == 0, [] { __syncthreads(); });

#pragma unroll 1
  for (int tile = warp() / kRuns; tile < tiles; tile += kTilesAtOnce) {
    const Bf16* row = shared.attended.row(quad(), tile);
    float sums[4]{};
    weights.multiply(TokenRun<kFormat>::of(row, run, kMaxGpuLatentWidth), sums);
    shared.sums[tile][run][lane()] = by_token(sums);
  }
  __syncthreads();
  shared.attended.leave();

  // A warp adds the runs' terms for one of each lane's two tokens in one tile.
  const int token = tokens.begin + warp() / 2 * kTileTokens + 2 * quad_lane() + warp() % 2;
  if (token >= tokens.end) return;
  float2 sum{};
#pragma unroll
  for (const auto& terms : shared.sums[warp() / 2]) sum = add_term(sum, terms[lane()], warp() % 2);
  *reinterpret_cast<uint32_t*>(gemm.out.row(token) + head() * gemm.out_group_stride() + output) =
      pack_pair(sum.x, sum.y);
}

}  // namespace

bool suits_mla_values(const MlaValues& op) {
  const Weight& weight = op.to_values.weight;
  const bool published_shape = weight.inputs == kMaxGpuLatentWidth && weight.outputs == kHeadBlocks * kTileOutputs;
  const MlaAttention& attention = op.attention;
  const int rows = op.to_values.in.rows;
  const bool whole_blocks = attention.rows.packed.empty() && rows == attention.sequences.count * attention.rows.most;
  return published_shape && whole_blocks && weight.format != WeightFormat::kInt8 && weight.groups <= kMostFusedHeads &&
         rows <= 3 * kMostTokens;
}

void mla_values(const Stream& stream, const KeySplit& split, const Linear& to_values) {
  const int rows = to_values.in.rows;
  const Params params{split, to_values, rows <= 16 ? 8 : rows <= 32 ? 16 : kMostTokens};
  const auto kernel_for = [](auto format) { return mla_values_kernel<decltype(format)::value>; };
  launch_heads(stream, kernel_for, to_values.weight.format, to_values.weight.groups, rows, kThreads, params);
}

}  // namespace dspark::cuda::hopper
