// The portable product for a round of one or two requests, which is bound by reading the weights. Several warps share
// 16 weight rows and take turns along them, so that a block reads long runs of each row.

#include <algorithm>
#include <bit>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/weight_panel.cuh"

namespace dspark::cuda {
namespace {

constexpr int kWarps = 8;
using Panel = WeightPanel<4>;

template <int kTiles, bool kGated>
__global__ __launch_bounds__(kWarps* kWarpSize) void few_rows_linear_kernel(const Linear op, int team_size) {
  const int group = static_cast<int>(blockIdx.y);
  const Matrix<const Bf16> weight = op.weight.group(group);
  const int team = (static_cast<int>(blockIdx.x) * kWarps + warp()) / team_size;
  // A quad takes an output's gate and up rows, or else two neighbouring outputs.
  const int outputs = kGated ? weight.rows / 2 : weight.rows;
  const int output = (team * 8 + quad()) * (kGated ? 1 : 2);
  const Bf16* first_row = weight.row(output < outputs ? output : 0);
  const Bf16* second_row = first_row + (kGated ? outputs : 1) * weight.stride;

  const Bf16* tokens[kTiles];
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    tokens[tile] = op.in.row(min(8 * tile + quad(), op.in.rows - 1)) + group * op.in_group_stride();
  }

  int col = warp() % team_size * Panel::kColumns;
  Panel next;
  next.load(first_row, second_row, col, weight.cols);
  wait_for_predecessor();
  let_successor_start();

  float sums[kTiles][4]{};
  for (const int step = team_size * Panel::kColumns; col < weight.cols; col += step) {
    const Panel current = next;
    next.load(first_row, second_row, col + step, weight.cols);
    current.multiply(sums, tokens, col, weight.cols);
  }

  __shared__ float4 shares[kWarps][kTiles][kWarpSize];
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    shares[warp()][tile][lane()] = {sums[tile][0], sums[tile][1], sums[tile][2], sums[tile][3]};
  }
  __syncthreads();
  if (warp() % team_size != 0 || output >= outputs) return;

  const auto write = [&](int token, float first, float second) {
    if (token >= op.in.rows) return;
    Bf16* out = op.out.row(token) + group * op.out_group_stride() + output;
    if constexpr (kGated) {
      *out = narrow(silu_gate(first, second));
    } else {
      *reinterpret_cast<uint32_t*>(out) = pack_pair(first, second);
    }
  };
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    float4 sum{};
    for (int member = 0; member < team_size; ++member) {
      const float4 share = shares[warp() + member][tile][lane()];
      sum = {sum.x + share.x, sum.y + share.y, sum.z + share.z, sum.w + share.w};
    }
    write(8 * tile + 2 * quad_lane(), sum.x, sum.z);
    write(8 * tile + 2 * quad_lane() + 1, sum.y, sum.w);
  }
}

template <int kTiles>
auto* kernel_for(bool gated) {
  return gated ? few_rows_linear_kernel<kTiles, true> : few_rows_linear_kernel<kTiles, false>;
}

}  // namespace

void few_rows_linear(const Stream& stream, const Linear& op, bool gated) {
  const auto panels = static_cast<unsigned>(ceil_div(op.weight.inputs, Panel::kColumns));
  const int team_size = std::min(kWarps, static_cast<int>(std::bit_floor(panels)));
  const int teams = ceil_div(op.weight.outputs, 16);
  const Grid grid{.blocks = dim3(ceil_div(teams * team_size, kWarps), op.weight.groups), .threads = kWarps * kWarpSize};
  launch(stream, op.in.rows <= 8 ? kernel_for<1>(gated) : kernel_for<kMaxFewRows / 8>(gated), grid, op, team_size);
}

}  // namespace dspark::cuda
