// The portable GEMM for many rows of quantised weights, which cuBLASLt cannot read.
//
// Weights and tokens come through a ring of shared memory, a run at a time. A warp unpacks 64 weight rows into
// registers, and multiplies them by half of the block's tokens. A matrix with too few tiles for the GPU is split along
// its inputs (split-K), and a second kernel adds the parts in order.

#include <algorithm>

#include "kernels/cuda/common/fp8_input.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/quants.cuh"
#include "kernels/cuda/common/swizzled.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kBlockOutputs = 128;
constexpr int kWarpOutputs = 64;
constexpr int kRowTiles = kWarpOutputs / 16;
/// Sixteen blocks of 7 rows.
constexpr int kMostTokens = 112;
/// What every GPU since Ampere gives a block.
constexpr int kRingBytes = 99 << 10;

/// The tokens as an mma takes them: in bf16, or for FP8 weights their quantised values in fp16, with scales.
struct Tokens {
  /// The first group's values.
  Matrix<const Bf16> values;
  Matrix<const float> scales;  // [runs, rows]
  /// From one group's to the next: 0 if all read the same.
  int group_cols = 0;
};

struct Params {
  Tokens in;
  Weight weight;
  Matrix<Bf16> out;
  /// Neighbouring blocks take a group's same weights, so that all but the first find them in L2.
  TokenTiles tiles;
  int splits;
  /// Only with splits: [splits, rows, outputs].
  float* parts;

  __device__ Floats& part(int split, int row, int output) const {
    float* first = parts + (int64_t{split} * out.rows + row) * weight.outputs + output;
    return *static_cast<Floats*>(__builtin_assume_aligned(first, sizeof(float4)));
  }
};

template <WeightFormat kFormat, int kTokens>
struct Stage {
  static constexpr int kRowVectors = bits_per_value(kFormat);

  Swizzled<kBlockOutputs, kRowVectors> weights;
  Swizzled<kTokens, kLanesPerRun> tokens;
  ScaleWord weight_scales[kBlockOutputs];
  float token_scales[kTokens];
};

template <class Stage>
constexpr int kStages = std::min<int>(kRingBytes / sizeof(Stage), 4);

/// Which output a row of a stage has. In this order, a lane's sums are those of eight neighbours.
constexpr int output_of(int row) { return row / 64 * 64 + row % 8 * 8 + row / 8 % 8; }

/// `from` + `count` x `bytes`, in one instruction. Left to itself, the compiler keeps every product in two registers.
__device__ const void* advanced(const void* from, unsigned count, unsigned bytes) {
  const void* result;
  asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(result) : "r"(count), "r"(bytes), "l"(from));
  return result;
}

/// A thread's share of the copies into the ring.
template <WeightFormat kFormat, int kTokens>
class Loader {
  using Memory = Stage<kFormat, kTokens>;
  static constexpr int kRowVectors = Memory::kRowVectors;

 public:
  __device__ Loader(const Params& p, TokenTile tile) : p_(p) {
    const int first_output = static_cast<int>(blockIdx.y) * kBlockOutputs;
    const int output = first_output + output_of(thread() / kRowVectors);
    weights_ = p.weight.row(tile.group, output) + thread() % kRowVectors * sizeof(Vector);
    outputs_left_ = p.weight.outputs - output;
    weight_scales_ =
        p.weight.scales + p.weight.scale_index(tile.group, min(first_output + thread(), p.weight.outputs - 1), 0);

    const int token = tile.rows.begin + thread() / kLanesPerRun;
    tokens_ = p.in.values.row(token) + tile.group * p.in.group_cols + column();
    tokens_left_ = tile.rows.end - token;
    token_scales_ =
        p.in.scales.row(tile.group * p.in.group_cols / kScaleRun) + min(tile.rows.begin + thread(), tile.rows.end - 1);
  }

  __device__ void fetch_weights(int run, Memory& to) const {
    const std::byte* from = weights_ + run * kRowVectors * int{sizeof(Vector)};
    const auto row_bytes = static_cast<unsigned>(p_.weight.row_bytes());
#pragma unroll
    for (int row = 0; row < kBlockOutputs; row += kThreads / kRowVectors) {
      copy_async(&to.weights.at(row, thread() / kRowVectors, thread() % kRowVectors),
                 advanced(from, output_of(row), row_bytes), output_of(row) < outputs_left_);
    }
    copy_word_async(&to.weight_scales[thread()], weight_scales_ + run * p_.weight.scale_step());
  }

  __device__ void fetch_tokens(int run, Memory& to) const {
    const Bf16* from = tokens_ + run * kScaleRun;
    const auto stride = static_cast<unsigned>(p_.in.values.stride);
    const int rows = run * kScaleRun + column() < p_.in.values.cols ? tokens_left_ : 0;
#pragma unroll
    for (int row = 0; row < kTokens; row += kThreads / kLanesPerRun) {
      copy_async(&to.tokens.at(row, thread() / kLanesPerRun, thread() % kLanesPerRun), advanced(from, 2 * row, stride),
                 row < rows);
    }
    if (kFormat == WeightFormat::kFp8 && thread() < kTokens) {
      copy_word_async(&to.token_scales[thread()], token_scales_ + run * p_.in.scales.stride);
    }
  }

 private:
  __device__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ static int column() { return thread() % kLanesPerRun * kVectorWidth; }

  const Params& p_;
  const std::byte* weights_;
  const ScaleWord* weight_scales_;
  const Bf16* tokens_;
  const float* token_scales_;
  int outputs_left_;
  int tokens_left_;
};

__device__ int first_warp_row() { return warp() % 2 * kWarpOutputs; }
__device__ int first_warp_token(int tokens) { return warp() / 2 * tokens / 2; }

/// Half a run at a time, for which the unpacked weights fit the registers. With `kTiled`, they all have one scale.
template <WeightFormat kFormat, bool kTiled, int kTokens>
__device__ void multiply(Stage<kFormat, kTokens>& stage, int half, float (&sums)[kTokens / 16][kRowTiles][4]) {
  constexpr int kSteps = kScaleRun / 2 / 16;
  constexpr int kStepsPerLoad = 16 / bits_per_value(kFormat);
  const auto* scales = reinterpret_cast<const uint2*>(stage.weight_scales + first_warp_row() + 8 * quad());
  uint4 weights[kRowTiles][kSteps];
#pragma unroll
  for (int m = 0; m < kRowTiles; ++m) {
    uint4 words;
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
      const int step = half * kSteps + k;
      if (k % kStepsPerLoad == 0) {
        words = load_tiles(
            &stage.weights.at(first_warp_row() + 16 * m, lane() % 16, step / kStepsPerLoad * 2 + lane() / 16));
      }
      weights[m][k] = unpack_operand<kFormat>(words, scales[m], step);
    }
  }
#pragma unroll
  for (int n = 0; n < kTokens / 16; ++n) {
    const int token = first_warp_token(kTokens) + 8 * n;
    // MXFP4's scales are in its operands. The others' go onto these sums.
    float unscaled[kRowTiles][4]{};
#pragma unroll
    for (int k = 0; k < kSteps; k += 2) {
      const uint4 x = load_tiles(&stage.tokens.at(token, lane() % 8, 2 * k + lane() / 8) + 2 * half * kSteps);
#pragma unroll
      for (int i = 0; i < 2 * kRowTiles; ++i) {
        const int m = i % kRowTiles;
        mma<kFormat == WeightFormat::kFp8>(kFormat == WeightFormat::kMxfp4 ? sums[n][m] : unscaled[m],
                                           weights[m][k + i / kRowTiles], i < kRowTiles ? x.x : x.z,
                                           i < kRowTiles ? x.y : x.w);
      }
    }
    if constexpr (kFormat != WeightFormat::kMxfp4) {
      float2 pair{1, 1};
      if (kFormat == WeightFormat::kFp8)
        pair = reinterpret_cast<const float2*>(stage.token_scales + token)[quad_lane()];
#pragma unroll
      for (int i = 0; i < 4 * kRowTiles; ++i) {
        const float scale = __uint_as_float(kTiled ? scales->x : i % 4 < 2 ? scales[i / 4].x : scales[i / 4].y);
        float& sum = sums[n][i / 4][i % 4];
        sum = fmaf(unscaled[i / 4][i % 4], scale * (i % 2 == 0 ? pair.x : pair.y), sum);
      }
    }
  }
}

template <WeightFormat kFormat, bool kTiled, int kTokens>
__global__ __launch_bounds__(kThreads, 2) void tiled_linear_kernel(const __grid_constant__ Params p) {
  using Memory = Stage<kFormat, kTokens>;
  constexpr int kAhead = kStages<Memory> - 1;
  extern __shared__ Swizzled<1, 8> memory[];
  auto* ring = reinterpret_cast<Memory*>(memory);
  const TokenTile tile = p.tiles[static_cast<int>(blockIdx.x)];
  const auto split = static_cast<int>(blockIdx.z);
  const Range runs = even_part(p.weight.runs(), split, p.splits);
  const Loader<kFormat, kTokens> loader(p, tile);

#pragma unroll 1
  for (int i = 0; i < min(kAhead, runs.size()); ++i) loader.fetch_weights(runs.begin + i, ring[i]);
  wait_for_predecessor();
  let_successor_start();
#pragma unroll 1
  for (int i = 0; i < kAhead; ++i) {
    if (i < runs.size()) loader.fetch_tokens(runs.begin + i, ring[i]);
    commit_copies();
  }

  float sums[kTokens / 16][kRowTiles][4]{};
#pragma unroll 1
  for (int run = runs.begin, stage = 0, free = kAhead; run < runs.end; ++run) {
    wait_for_copy_groups<kAhead - 1>();
    __syncthreads();
    if (run + kAhead < runs.end) {
      loader.fetch_weights(run + kAhead, ring[free]);
      loader.fetch_tokens(run + kAhead, ring[free]);
    }
    commit_copies();
    // Unrolled, the two halves' unscaled sums would not fit the registers.
#pragma unroll(kFormat == WeightFormat::kMxfp4 ? 2 : 1)
    for (int half = 0; half < 2; ++half) multiply<kFormat, kTiled>(ring[stage], half, sums);
    free = stage;
    stage = stage == kAhead ? 0 : stage + 1;
  }

  const int output = static_cast<int>(blockIdx.y) * kBlockOutputs + first_warp_row() + 8 * quad();
  Bf16* const out = p.out.data + tile.group * (p.out.cols / p.weight.groups) + output;
#pragma unroll
  for (int i = 0; i < kTokens / 8; ++i) {
    const int row = tile.rows.begin + first_warp_token(kTokens) + value_column(i);
    if (row >= tile.rows.end || output >= p.weight.outputs) break;
    Floats values;
#pragma unroll
    for (int j = 0; j < kVectorWidth; ++j) values.values[j] = sums[i / 2][j / 2][j % 2 * 2 + i % 2];
    if (kFormat == WeightFormat::kMxfp4) values = values * kMxfp4Remainder;
    if (p.splits > 1) {
      p.part(split, row, output) = values;
    } else {
      store_vector(out + row * p.out.stride, values.rounded());
    }
  }
}

__global__ void add_splits_kernel(const __grid_constant__ Params p) {
  begin_short_kernel();
  const auto row = static_cast<int>(blockIdx.x);
  const int output = own_column();
  if (output >= p.weight.outputs) return;
  Floats sum{};
#pragma unroll 4
  for (int split = 0; split < p.splits; ++split) sum = sum + p.part(split, row, output);
  store_vector(p.out.row(row) + output, sum.rounded());
}

/// Makes the Tokens of an FP8 GEMM. Within each 16 columns, they are ordered as unpack_operand() leaves the weights.
__global__ void widen_tokens_kernel(const __grid_constant__ Linear op, Matrix<Bf16> values, Matrix<float> scales) {
  begin_short_kernel();
  const auto row = static_cast<int>(blockIdx.x);
  const int place = own_column();
  const int group_cols = op.weight.runs() * kScaleRun;
  const QuantisedVector run = fp8_input(op, row, place / group_cols, place % group_cols);
  if (place >= values.cols) return;
  const Vector halves = e4m3_as_halves(run.quants);
  auto* sixteen = reinterpret_cast<uint2*>(values.row(row) + place / 16 * 16);
  sixteen[lane() % 2] = {halves.x, halves.z};
  sixteen[lane() % 2 + 2] = {halves.y, halves.w};
  if (place % kScaleRun == 0) scales.row(place / kScaleRun)[row] = run.scale;
}

/// The count that takes least time, reckoned in runs of one block.
int splits_for(const Stream& stream, const Params& p, int tiles, int64_t workspace_bytes) {
  constexpr int kMostSplits = 16;
  constexpr int kStartRuns = 2;
  constexpr double kPartBytesPerRun = 1.2e6;
  // One block leaves an SM's tensor cores idle while it unpacks.
  constexpr double kLoneBlock = 1.5;
  const int64_t part_bytes = int64_t{p.out.rows} * p.weight.outputs * int{sizeof(float)};
  const auto time = [&](int splits) {
    const double blocks = std::max<double>(ceil_div(tiles * splits, stream.sm_count), kLoneBlock);
    const double adding = splits > 1 ? 2 * kStartRuns + static_cast<double>(splits * part_bytes) / kPartBytesPerRun : 0;
    return blocks * (ceil_div(p.weight.runs(), splits) + kStartRuns) + adding;
  };
  int best = 1;
  const int most = p.weight.groups > 1 ? 1 : std::min(kMostSplits, p.weight.runs());
  for (int splits = 2; splits <= most && splits * part_bytes <= workspace_bytes; ++splits) {
    if (time(splits) < time(best)) best = splits;
  }
  return best;
}

template <WeightFormat kFormat, bool kTiled, int kTokens>
void launch_tiles(const Stream& stream, const Linear& op, const Tokens& in, std::span<std::byte> workspace) {
  using Memory = Stage<kFormat, kTokens>;
  Params p{in, op.weight, op.out, TokenTiles::of(op, kTokens), 1, reinterpret_cast<float*>(workspace.data())};
  p.out.rows = op.in.rows;
  const int output_tiles = ceil_div(op.weight.outputs, kBlockOutputs);
  p.splits = splits_for(stream, p, p.tiles.count * output_tiles, std::ssize(workspace));
  launch(stream, tiled_linear_kernel<kFormat, kTiled, kTokens>,
         {dim3(p.tiles.count, output_tiles, p.splits), kThreads, kStages<Memory> * sizeof(Memory)}, p);
  if (p.splits == 1) return;
  launch(stream, add_splits_kernel, grid_of_vectors(op.in.rows, op.weight.outputs, kThreads), p);
}

template <WeightFormat kFormat, bool kTiled>
auto* launcher_for(int rows) {
  // Unpacking a tile's weights takes about as long as multiplying them by this many tokens.
  const auto time = [rows](int tokens) { return ceil_div(rows, tokens) * (tokens + 24); };
  return rows <= 32                     ? launch_tiles<kFormat, kTiled, 32>
         : time(64) < time(kMostTokens) ? launch_tiles<kFormat, kTiled, 64>
                                        : launch_tiles<kFormat, kTiled, kMostTokens>;
}

/// In pieces, if the widened tokens do not fit the scratch memory.
void run_fp8(const Stream& stream, const Linear& op, std::span<std::byte> workspace, std::span<std::byte> scratch) {
  const int group_cols = op.weight.runs() * kScaleRun;
  const bool shared = op.in_group_stride() == 0;
  const int cols = shared ? group_cols : op.weight.groups * group_cols;
  const auto fit = static_cast<int>(scratch.size() / (cols * sizeof(Bf16) + cols / kScaleRun * sizeof(float)));
  const int most = fit > kMostTokens ? fit / kMostTokens * kMostTokens : fit;
  for (Range rows; rows.end < op.in.rows;) {
    rows = {rows.end, std::min(rows.end + most, op.in.rows)};
    const Linear piece{op.in.piece(rows), op.weight, op.out.row_range(rows)};
    const Matrix<Bf16> values{reinterpret_cast<Bf16*>(scratch.data()), rows.size(), cols};
    const Matrix<float> scales{reinterpret_cast<float*>(values.row(rows.size())), cols / kScaleRun, rows.size()};
    launch(stream, widen_tokens_kernel, grid_of_vectors(rows.size(), cols, kThreads), piece, values, scales);
    (op.weight.tiled ? launcher_for<WeightFormat::kFp8, true>(rows.size())
                     : launch_tiles<WeightFormat::kFp8, false, 64>)(stream, piece,
                                                                    {values.columns({0, group_cols}), scales,
                                                                     shared ? 0 : group_cols},
                                                                    workspace);
  }
}

}  // namespace

void tiled_linear(const Stream& stream, const Linear& op, std::span<std::byte> workspace,
                  std::span<std::byte> scratch) {
  if (op.weight.format == WeightFormat::kFp8) {
    run_fp8(stream, op, workspace, scratch);
    return;
  }
  (op.weight.format == WeightFormat::kMxfp4
       ? launcher_for<WeightFormat::kMxfp4, false>(op.in.rows)
       : launch_tiles<WeightFormat::kInt8, false, 64>)(stream, op,
                                                       {op.in.columns({0, op.weight.inputs}), {}, op.in_group_stride()},
                                                       workspace);
}

}  // namespace dspark::cuda
