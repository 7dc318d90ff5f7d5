#include "kernels/cuda/hopper/linear_tiling.h"

#include <algorithm>

#include "kernels/cuda/common/token_tiles.h"
#include "kernels/cuda/hopper/tensor_map.h"

namespace dspark::cuda::hopper {
namespace {

/// While reading the weights is the limit, a block takes under half of an SM, so that another, perhaps of the next
/// GEMM, can move in beside it.
constexpr int kHalfSmBytes = 104 << 10;

/// The least of the kernel's widths that needs no more tiles than the widest does.
int tokens_per_tile(const Stream& stream, const Linear& op) {
  // Short blocks are mostly start and end, which only a second block on the SM can hide.
  const bool short_blocks = op.weight.is_quantised() && op.weight.inputs <= 512;
  // Nor should a few wide tiles leave SMs idle.
  const bool one_wave =
      op.weight.is_quantised() &&
      ceil_div(op.weight.outputs, kTileRows) * op.weight.groups * ceil_div(op.in.rows, 64) <= stream.sm_count;
  const int widest = short_blocks || one_wave || op.routing ? 64 : widest_tile(op.weight.format);
  const int rows = op.routing ? ceil_div(op.in.rows, op.weight.groups) : op.in.rows;
  return *std::ranges::lower_bound(kTokenWidths, ceil_div(rows, ceil_div(rows, widest)));
}

int stages_within(int bytes, int stage_bytes) { return std::min((bytes - kBarrierBytes) / stage_bytes, kMaxStages); }

/// Splitting fills idle SMs, but gains nothing once a block can fetch all of its weights ahead. Unpacking MXFP4 takes
/// two blocks to keep an SM busy.
int splits_for(const Stream& stream, WeightFormat format, int tiles, int steps, int stages) {
  const int places = stream.sm_count * (format == WeightFormat::kMxfp4 ? 2 : 1);
  return std::clamp(std::min(places / tiles, ceil_div(steps, stages)), 1, kMaxSplits);
}

}  // namespace

bool beats_blas(const Stream& stream, const Linear& op, bool gated) {
  if (op.in.rows <= 128) return true;
  // Once arithmetic is the limit, ours wins only by fusing the gate, or by splitting a bf16 matrix of few tiles.
  const bool few_tiles = op.weight.groups == 1 && op.weight.outputs <= stream.sm_count / 4 * kTileRows;
  return op.in.rows <= 512 && (gated || (few_tiles && !op.weight.is_quantised()));
}

LinearTiling choose_tiling(const Stream& stream, const Linear& op, bool gated) {
  const StageShape shape = StageShape::of(op);
  LinearTiling tiling{.tokens = tokens_per_tile(stream, op)};
  tiling.tokens_first = op.weight.groups == 1;
  tiling.row_tiles = gated ? ceil_div(op.weight.outputs / 2, kTileRows / 2) : ceil_div(op.weight.outputs, kTileRows);
  const int steps = ceil_div(op.weight.inputs, shape.columns());

  const int stage_bytes = shape.bytes(tiling.tokens);
  const bool memory_bound = tiling.tokens <= 64 && stages_within(kHalfSmBytes, stage_bytes) >= 3;
  const int most_stages = stages_within(memory_bound ? kHalfSmBytes : stream.max_shared_bytes, stage_bytes);

  // The splits fix the order of the sums, so for batch invariance they are always those of a lone request.
  const int weight_tiles = tiling.row_tiles * op.weight.groups;
  const int tiles = tiling.row_tiles * TokenTiles::of(op, tiling.tokens).count;
  tiling.splits = stream.batch_invariant ? splits_for(stream, shape.format, weight_tiles, steps,
                                                      stages_within(kHalfSmBytes, StageShape{shape.format}.bytes(8)))
                                         : splits_for(stream, shape.format, tiles, steps, most_stages);
  for (int block = 0; block < tiling.splits; ++block) tiling.shares[block] = even_part(steps, block, tiling.splits);
  tiling.pushes = tiling.splits > 1 && tiling.tokens <= kWidestPushedTile;
  const int blocks = tiles * tiling.splits;
  const int steps_each = ceil_div(steps, tiling.splits);
  const bool long_stream = steps_each > (shape.format == WeightFormat::kBf16 ? 60 : 25);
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
  tiling.launch_lead = steps_for(long_stream ? 40 : 20);
  // With this much on its way, memory's latency is close to that of an idle GPU.
  tiling.early_window = steps_for(2);
  return tiling;
}

}  // namespace dspark::cuda::hopper
