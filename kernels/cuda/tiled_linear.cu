// The portable GEMM for many rows of quantised weights, which cuBLASLt cannot read.
//
// Weights still go from memory to registers, but a warp unpacks its 32 rows once for up to 64 tokens. The block's warps
// share those through shared memory, where they arrive a run ahead, already in the mma's order and type. A matrix with
// too few tiles for the GPU is split along its inputs (split-K), and a second kernel adds the parts in order.

#include <algorithm>

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/weight_tile.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarpOutputs = 32;
constexpr int kBlockOutputs = kThreads / kWarpSize * kWarpOutputs;
constexpr int kMostTokens = 64;
/// Half a warp brings one token's run.
constexpr int kTokensAtOnce = kThreads / kLanesPerRun;

struct Params {
  Linear op;
  /// Neighbouring blocks take a group's same weights, so that all but the first find them in L2.
  TokenTiles tiles;
  int splits;
  /// Only with splits: [splits, rows, outputs].
  float* parts;

  __device__ float4& part(int split, int row, int output) const {
    return *reinterpret_cast<float4*>(parts + (int64_t{split} * op.in.rows + row) * op.weight.outputs + output);
  }
};

/// One run of a block's tokens. The extra vectors put the two tokens of a load on different banks.
template <int kTokens>
struct SharedRun {
  Vector chunks[kTokens][kLanesPerRun + 4];
  alignas(float2) float scales[kTokens];

  template <WeightFormat kFormat>
  __device__ TokenRun<kFormat> tile(int first) const {
    TokenRun<kFormat> tokens;
#pragma unroll
    for (int i = 0; i < kChunks; ++i) tokens.chunks[i] = chunks[first + quad()][4 * i + quad_lane()];
    if constexpr (TokenRun<kFormat>::kFp8) tokens.scales = reinterpret_cast<const float2*>(scales + first)[quad_lane()];
    return tokens;
  }
};

/// A thread's share of the next run, on its way to shared memory.
template <WeightFormat kFormat, int kTokens>
class TokenLoader {
 public:
  __device__ void load(const Linear& op, TokenTile tile, int run) {
    const int col = TokenRun<kFormat>::column(run, place() / 4);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int row = min(tile.rows.begin + token(i), tile.rows.end - 1);
      if (kFp8 && op.reads_quants()) {
        const uint2 quants = *reinterpret_cast<const uint2*>(op.in.fp8.quants.row(row) + col);
        values_[i] = {quants.x, quants.y, __float_as_uint(op.in.fp8.scale(row, run))};
      } else {
        values_[i] =
            col < op.weight.inputs ? load_vector(op.in.row(row) + tile.group * op.in_group_stride() + col) : Vector{};
      }
    }
  }

  __device__ void store(const Linear& op, SharedRun<kTokens>& to) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      Vector chunk = values_[i];
      if constexpr (kFp8) {
        const QuantisedVector run = op.reads_quants() ? QuantisedVector{{chunk.x, chunk.y}, __uint_as_float(chunk.z)}
                                                      : quantise_run(Floats::of(chunk));
        chunk = e4m3_as_halves(run.quants);
        if (place() == 0) to.scales[token(i)] = run.scale;
      }
      to.chunks[token(i)][place()] = chunk;
    }
  }

 private:
  static constexpr bool kFp8 = TokenRun<kFormat>::kFp8;
  static constexpr int kEach = kTokens / kTokensAtOnce;

  __device__ static int place() { return lane() % kLanesPerRun; }
  __device__ static int token(int i) { return i * kTokensAtOnce + static_cast<int>(threadIdx.x) / kLanesPerRun; }

  /// In bf16, or else the quantised values and their scale.
  Vector values_[kEach];
};

__device__ void write_four(Bf16* out, float4 sums) {
  *reinterpret_cast<uint2*>(out) = {pack_pair(sums.x, sums.y), pack_pair(sums.z, sums.w)};
}

template <WeightFormat kFormat, int kTokens>
__global__ __launch_bounds__(kThreads) void tiled_linear_kernel(const __grid_constant__ Params p) {
  __shared__ SharedRun<kTokens> shared[2];
  const Linear& op = p.op;
  const TokenTile tile = p.tiles[static_cast<int>(blockIdx.x)];
  const auto split = static_cast<int>(blockIdx.z);
  const Range runs{op.weight.runs() * split / p.splits, op.weight.runs() * (split + 1) / p.splits};
  // A quad takes four neighbouring outputs.
  const int output = static_cast<int>(blockIdx.y) * kBlockOutputs + warp() * kWarpOutputs + 4 * quad();
  const QuadRows rows[2]{{op.weight, tile.group, output, output + 1}, {op.weight, tile.group, output + 2, output + 3}};
  const uint64_t policy = l2_policy(p.tiles.count <= op.weight.groups);

  WeightTile<kFormat> next[2];
  const auto load_weights = [&](int run) {
    next[0].load(op.weight, rows[0], run, policy);
    next[1].load(op.weight, rows[1], run, policy);
  };
  load_weights(runs.begin);
  wait_for_predecessor();
  let_successor_start();
  TokenLoader<kFormat, kTokens> loader;
  loader.load(op, tile, runs.begin);

  float sums[kTokens / 8][2][4]{};
#pragma unroll 1
  for (int run = runs.begin; run < runs.end; ++run) {
    loader.store(op, shared[run % 2]);
    const WeightTile<kFormat> current[2]{next[0], next[1]};
    if (run + 1 < runs.end) {
      loader.load(op, tile, run + 1);
      load_weights(run + 1);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kTokens / 8; ++i) {
      const auto tokens = shared[run % 2].template tile<kFormat>(8 * i);
      current[0].multiply(tokens, sums[i][0]);
      current[1].multiply(tokens, sums[i][1]);
    }
  }
  if (output >= op.weight.outputs) return;

#pragma unroll
  for (int i = 0; i < kTokens / 4; ++i) {
    const int row = tile.rows.begin + 8 * (i / 2) + 2 * quad_lane() + i % 2;
    if (row >= tile.rows.end) continue;
    const auto& [first, second] = sums[i / 2];
    const float4 four{first[i % 2], first[2 + i % 2], second[i % 2], second[2 + i % 2]};
    if (p.splits > 1) {
      p.part(split, row, output) = four;
    } else {
      write_four(op.out.row(row) + tile.group * op.out_group_stride() + output, four);
    }
  }
}

__global__ void add_splits_kernel(const __grid_constant__ Params p) {
  begin_short_kernel();
  const auto row = static_cast<int>(blockIdx.x);
  const auto output = 4 * static_cast<int>(blockIdx.y * kThreads + threadIdx.x);
  if (output >= p.op.weight.outputs) return;
  float4 sum{};
#pragma unroll 4
  for (int split = 0; split < p.splits; ++split) {
    const float4 part = p.part(split, row, output);
    sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
  }
  write_four(p.op.out.row(row) + output, sum);
}

/// The count that takes least time, reckoned in runs of one block.
int splits_for(const Stream& stream, const Linear& op, int tiles, int64_t workspace_bytes) {
  constexpr int kMostSplits = 16;
  constexpr int kStartRuns = 2;
  constexpr double kPartBytesPerRun = 1.5e6;
  const int64_t part_bytes = int64_t{op.in.rows} * op.weight.outputs * int{sizeof(float)};
  const auto time = [&](int splits) {
    const int runs = ceil_div(tiles * splits, stream.sm_count) * (ceil_div(op.weight.runs(), splits) + kStartRuns);
    return runs + (splits > 1 ? kStartRuns + static_cast<double>(splits * part_bytes) / kPartBytesPerRun : 0);
  };
  int best = 1;
  const int most = op.weight.groups > 1 ? 1 : std::min(kMostSplits, op.weight.runs());
  for (int splits = 2; splits <= most && splits * part_bytes <= workspace_bytes; ++splits) {
    if (time(splits) < time(best)) best = splits;
  }
  return best;
}

template <int kTokens>
auto* kernel_for(WeightFormat format) {
  return format == WeightFormat::kFp8     ? tiled_linear_kernel<WeightFormat::kFp8, kTokens>
         : format == WeightFormat::kMxfp4 ? tiled_linear_kernel<WeightFormat::kMxfp4, kTokens>
                                          : tiled_linear_kernel<WeightFormat::kInt8, kTokens>;
}

}  // namespace

void tiled_linear(const Stream& stream, const Linear& op, std::span<std::byte> workspace) {
  const bool narrow = op.in.rows <= kMostTokens / 2;
  const TokenTiles tiles = TokenTiles::of(op, narrow ? kMostTokens / 2 : kMostTokens);
  const int output_tiles = ceil_div(op.weight.outputs, kBlockOutputs);
  const Params params{op, tiles, splits_for(stream, op, tiles.count * output_tiles, std::ssize(workspace)),
                      reinterpret_cast<float*>(workspace.data())};
  launch(stream, narrow ? kernel_for<kMostTokens / 2>(op.weight.format) : kernel_for<kMostTokens>(op.weight.format),
         {dim3(tiles.count, output_tiles, params.splits), kThreads}, params);
  if (params.splits == 1) return;
  launch(stream, add_splits_kernel, {dim3(op.in.rows, ceil_div(op.weight.outputs, 4 * kThreads)), kThreads}, params);
}

}  // namespace dspark::cuda
