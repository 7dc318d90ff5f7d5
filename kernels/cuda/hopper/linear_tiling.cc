#include "kernels/cuda/hopper/linear_tiling.h"

#include <algorithm>

#include "kernels/cuda/hopper/tensor_map.h"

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

bool beats_blas(const Stream& stream, const Linear& op, bool gated) {
  if (op.in.rows <= 128) return true;
  // Once arithmetic is the limit, ours wins only by fusing the gate, or by splitting a matrix of few tiles.
  const bool few_tiles = op.weight.groups == 1 && op.weight.outputs <= stream.sm_count / 4 * kTileRows;
  return op.in.rows <= 512 && (gated || few_tiles);
}

LinearTiling choose_tiling(const Stream& stream, const Linear& op, bool gated) {
  LinearTiling tiling{.tokens = tokens_per_tile(op.in.rows)};
  tiling.token_tiles = ceil_div(op.in.rows, tiling.tokens);
  tiling.row_tiles = gated ? ceil_div(op.weight.outputs / 2, kTileRows / 2) : ceil_div(op.weight.outputs, kTileRows);
  tiling.steps = ceil_div(op.weight.inputs, kSlabColumns);

  // While reading the weights is the limit, a block takes under half of an SM, so that another, perhaps of the next
  // product, can move in beside it.
  const bool memory_bound = tiling.tokens <= 64;
  const int budget = memory_bound ? 104 << 10 : stream.max_shared_bytes;
  const int stage_bytes = (kTileRows + tiling.tokens) * kSlabRowBytes;
  const int most_stages = std::min((budget - kBarrierBytes) / stage_bytes, kMaxStages);

  // Splitting fills idle SMs, but gains nothing once a block can fetch all of its weights ahead.
  const int tiles = tiling.token_tiles * tiling.row_tiles * op.weight.groups;
  tiling.splits = std::clamp(std::min(stream.sm_count / tiles, ceil_div(tiling.steps, most_stages)), 1, kMaxSplits);
  const int blocks = tiles * tiling.splits;
  const int steps_each = ceil_div(tiling.steps, tiling.splits);
  const bool long_stream = steps_each > 60;
  tiling.stages = std::min(most_stages, steps_each);
  // Blocks that start early tend to pair up on whichever SMs are free, and then lag. Over half an SM each, they cannot.
  if (memory_bound && long_stream && blocks <= stream.sm_count)
    tiling.stages = stream.max_shared_bytes / 2 / stage_bytes + 1;
  const int sum_bytes = tiling.tokens * kSumStride * int{sizeof(float)};
  tiling.shared_bytes = kBarrierBytes + std::max(tiling.stages * stage_bytes, sum_bytes);

  const auto steps_for = [&](int megabytes) {
    return std::max(1, megabytes * 1'000'000 / (kTileRows * kSlabRowBytes) / blocks);
  };
  // A launch and its first misses take about as long as reading 20 MB. The blocks of a long stream drift apart, and
  // the slowest decides.
  tiling.lead = steps_for(long_stream ? 40 : 20);
  // With this much on its way, memory's latency is close to that of an idle GPU.
  tiling.early_window = steps_for(2);
  return tiling;
}

}  // namespace dspark::cuda::hopper
