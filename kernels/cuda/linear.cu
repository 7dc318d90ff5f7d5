// The portable GEMM, for a round of one or two requests, which is bound by reading the weights. Several warps share
// 16 weight rows and take turns along them, so that a block reads long runs of each row. It also takes routed rows,
// and all under batch invariance, 16 tokens at a time: the order of a sum depends on the weight alone.

#include <algorithm>
#include <bit>

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/weight_tile.cuh"
#include "kernels/cuda/kernels.h"

namespace dspark::cuda {
namespace {

constexpr int kWarps = 8;

struct Params {
  Linear op;
  std::optional<GateFunction> gate;
  int team_size;
  /// Neighbouring blocks take a group's same weights, so that all but the first find them in L2.
  TokenTiles tiles;
};

template <WeightFormat kFormat>
__device__ TokenRun<kFormat> load_tokens(const Linear& op, int row, int group, int run) {
  if constexpr (kFormat == WeightFormat::kFp8) {
    if (op.reads_quants()) return TokenRun<kFormat>::of(op.in.fp8, row, run);
  }
  return TokenRun<kFormat>::of(op.in.row(row) + group * op.in_group_stride(), run, op.weight.inputs);
}

/// Gives the first warp of each team the team's total.
template <int kTiles>
__device__ void add_across_team(float (&sums)[kTiles][4], int team_size) {
  __shared__ float4 shares[kWarps][kTiles][kWarpSize];
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    shares[warp()][tile][lane()] = {sums[tile][0], sums[tile][1], sums[tile][2], sums[tile][3]};
  }
  __syncthreads();
  for (int member = 1; member < team_size && warp() % team_size == 0; ++member) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float4 share = shares[warp() + member][tile][lane()];
      sums[tile][0] += share.x;
      sums[tile][1] += share.y;
      sums[tile][2] += share.z;
      sums[tile][3] += share.w;
    }
  }
}

template <WeightFormat kFormat, int kTiles>
__global__ __launch_bounds__(kWarps* kWarpSize) void linear_kernel(const __grid_constant__ Params p) {
  const Linear& op = p.op;
  if (op.routing) wait_for_predecessor();
  const auto [group, tokens] = p.tiles[static_cast<int>(blockIdx.x)];
  if (tokens.size() == 0) return;
  const int team = (static_cast<int>(blockIdx.y) * kWarps + warp()) / p.team_size;
  // A quad takes an output's gate and up rows, or else two neighbouring outputs.
  const int outputs = p.gate ? op.weight.outputs / 2 : op.weight.outputs;
  const int output = (team * 8 + quad()) * (p.gate ? 1 : 2);
  const QuadRows rows(op.weight, group, output, output + (p.gate ? outputs : 1));
  const uint64_t policy = l2_policy(p.tiles.count <= op.weight.groups);

  int run = warp() % p.team_size;
  WeightTile<kFormat> next;
  next.load(op.weight, rows, run, policy);
  wait_for_predecessor();
  let_successor_start();

  float sums[kTiles][4]{};
  for (; run < op.weight.runs(); run += p.team_size) {
    const WeightTile<kFormat> current = next;
    next.load(op.weight, rows, run + p.team_size, policy);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const int token = min(tokens.begin + 8 * tile + quad(), tokens.end - 1);
      current.multiply(load_tokens<kFormat>(op, token, group, run), sums[tile]);
    }
  }
  add_across_team(sums, p.team_size);
  if (warp() % p.team_size != 0 || output >= outputs) return;

#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i) {
    const int token = tokens.begin + value_column(i);
    if (token >= tokens.end) continue;
    Bf16* out = op.out.row(token) + group * op.out_group_stride() + output;
    const float first = sums[i / 2][i % 2];
    const float second = sums[i / 2][2 + i % 2];
    if (p.gate) {
      *out = narrow((*p.gate)(first, second));
    } else {
      *reinterpret_cast<uint32_t*>(out) = pack_pair(first, second);
    }
  }
}

template <int kTiles>
auto* kernel_for(WeightFormat format) {
  switch (format) {
    case WeightFormat::kFp8:
      return linear_kernel<WeightFormat::kFp8, kTiles>;
    case WeightFormat::kMxfp4:
      return linear_kernel<WeightFormat::kMxfp4, kTiles>;
    case WeightFormat::kInt8:
      return linear_kernel<WeightFormat::kInt8, kTiles>;
    default:
      return linear_kernel<WeightFormat::kBf16, kTiles>;
  }
}

}  // namespace

void linear(const Stream& stream, const Linear& op, std::optional<GateFunction> gate, std::byte* scratch) {
  const Weight& weight = op.weight;
  const Params params{
      .op = op,
      .gate = gate,
      .team_size = std::min(kWarps, static_cast<int>(std::bit_floor(static_cast<unsigned>(weight.runs())))),
      .tiles = deal_rows(stream, op, kMaxFewRows, scratch)};
  const dim3 blocks(params.tiles.count, ceil_div(ceil_div(weight.outputs, 16) * params.team_size, kWarps));
  launch(stream, op.in.rows <= 8 ? kernel_for<1>(weight.format) : kernel_for<kMaxFewRows / 8>(weight.format),
         {blocks, kWarps * kWarpSize}, params);
}

}  // namespace dspark::cuda
