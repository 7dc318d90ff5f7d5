#include "kernels/cuda/hopper/linear_tiling.h"

#include <algorithm>

#include "kernels/cuda/hopper/tensor_map.h"
#include "kernels/cuda/tune.h"

namespace dspark::cuda::hopper {
namespace {

/// The least of the kernel's widths that needs no more tiles than the widest does.
int tokens_per_tile(int rows) {
  constexpr int kWidest = 256;
  const int needed = ceil_div(rows, ceil_div(rows, kWidest));
  for (const int width : {8, 16, 32, 64, 128, 224}) {
    if (width >= needed) return width;
  }
  return kWidest;
}

}  // namespace

LinearTiling choose_tiling(const Stream& stream, const Linear& op, bool gated) {
  LinearTiling tiling{.tokens = tokens_per_tile(op.in.rows)};
  tiling.token_tiles = ceil_div(op.in.rows, tiling.tokens);
  tiling.row_tiles = gated ? ceil_div(op.weight.outputs / 2, kTileRows / 2) : ceil_div(op.weight.outputs, kTileRows);
  tiling.steps = ceil_div(op.weight.inputs, kSlabColumns);

  // While reading the weights is the limit, a block takes under half of an SM, so that the next product's can move in
  // beside it and start fetching.
  const bool memory_bound = tiling.tokens <= tune("T_MEMTOK", 64);
  const int budget = memory_bound ? tune("T_SMEM", 104) << 10 : stream.max_shared_bytes;
  const int stage_bytes = (kTileRows + tiling.tokens) * kSlabRowBytes;
  const int most_stages = std::min((budget - kBarrierBytes) / stage_bytes, kMaxStages);

  // Splitting fills idle SMs, but gains nothing once a block can fetch all of its weights ahead.
  const int tiles = tiling.token_tiles * tiling.row_tiles * op.weight.groups;
  tiling.splits = std::clamp(std::min(tune("T_CTAS", stream.sm_count) / tiles, ceil_div(tiling.steps, most_stages)), 1,
                             tune("T_SPLITS", kMaxSplits));
  tiling.stages = std::min(most_stages, ceil_div(tiling.steps, tiling.splits));
  tiling.shared_bytes = kBarrierBytes + std::max(tiling.stages * stage_bytes,
                                                 tiling.tokens * kSumStride * static_cast<int>(sizeof(float)));
  return tiling;
}

}  // namespace dspark::cuda::hopper
