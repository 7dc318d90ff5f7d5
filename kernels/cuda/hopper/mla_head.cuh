#pragma once

// What mla_queries.cu and mla_values.cu share: a cluster takes one head, for some of the tokens.

#include <type_traits>

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/weight_tile.cuh"
#include "kernels/cuda/hopper/all_gather.cuh"

namespace dspark::cuda::hopper {

/// With more heads, their clusters would not all run at once.
inline constexpr int kMostFusedHeads = 16;

__device__ inline Range cluster_tokens(int tokens_each, int rows) {
  const int first = static_cast<int>(blockIdx.z) * tokens_each;
  return {first, min(first + tokens_each, rows)};
}

/// A WeightTile's sums, in pairs by token.
__device__ inline float4 by_token(const float (&sums)[4]) { return {sums[0], sums[2], sums[1], sums[3]}; }

/// Adds the pair that by_token() made for the lane's first or second token.
__device__ inline float2 add_term(float2 sum, const float4& terms, int token) {
  const float2 term = reinterpret_cast<const float2*>(&terms)[token];
  return {sum.x + term.x, sum.y + term.y};
}

template <WeightFormat kFormat>
using FormatConstant = std::integral_constant<WeightFormat, kFormat>;

/// Launches `clusters` clusters for each `p.tokens_each` of the rows. `kernel_for` takes a FormatConstant.
template <class KernelFor, class Params>
void launch_heads(const Stream& stream, KernelFor kernel_for, WeightFormat format, int clusters, int rows, int threads,
                  const Params& p) {
  launch(stream,
         format == WeightFormat::kFp8     ? kernel_for(FormatConstant<WeightFormat::kFp8>())
         : format == WeightFormat::kMxfp4 ? kernel_for(FormatConstant<WeightFormat::kMxfp4>())
                                          : kernel_for(FormatConstant<WeightFormat::kBf16>()),
         {.blocks = dim3(kHeadBlocks, clusters, ceil_div(rows, p.tokens_each)),
          .threads = threads,
          .cluster = kHeadBlocks},
         p);
}

}  // namespace dspark::cuda::hopper
