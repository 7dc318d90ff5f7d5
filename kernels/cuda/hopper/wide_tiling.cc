#include "kernels/cuda/hopper/wide_tiling.h"

#include "kernels/cuda/hopper/stage_shape.h"

namespace dspark::cuda::hopper {

WideTiling WideTiling::of(const Stream& stream, const Linear& op) {
  // MXFP4's weights are too few bytes to be worth sharing, and lone blocks waste fewer rows.
  const int blocks = op.weight.is_quantised() ? 1 : 2;
  WideTiling tiling{.cluster_blocks = blocks,
                    .token_tiles = ceil_div(op.in.rows, blocks * kBlockTokens),
                    .steps = ceil_div(op.weight.inputs, StageShape::of(op).columns())};
  tiling.tiles = tiling.token_tiles * ceil_div(op.weight.outputs, kWeightRows);
  tiling.waves = ceil_div(tiling.tiles, stream.sm_count / blocks);
  tiling.clusters = ceil_div(tiling.tiles, tiling.waves);
  return tiling;
}

bool suits_wide_linear(const Stream& stream, const Linear& op, bool gated) {
  const bool is_one_matrix = op.weight.groups == 1 && op.in_group_stride() == 0 && !op.routing;
  const bool is_mxfp4 = op.weight.format == WeightFormat::kMxfp4;
  // With fewer rows, reading the weights is the limit. With more, cuBLASLt's tiles waste as little.
  if (!is_one_matrix || op.in.rows <= 128) return false;
  if (!is_mxfp4 && (op.weight.is_quantised() || op.in.rows > 1024)) return false;

  const double room =
      1.0 * WideTiling::of(stream, op).waves * stream.sm_count * WideTiling::kBlockTokens * WideTiling::kWeightRows;
  // Fusing the gate makes up for more waste, and so does having no cuBLASLt to turn to.
  return 1.0 * op.in.rows * op.weight.outputs >= (gated || is_mxfp4 ? 0.6 : 0.8) * room;
}

int rows_for_wide_linear(const Stream& stream, const Linear& op) {
  const WideTiling tiling = WideTiling::of(stream, op);
  Linear whole_tiles = op;
  whole_tiles.in.rows -= op.in.rows % (tiling.cluster_blocks * WideTiling::kBlockTokens);
  // The second kernel reads the weights again, which only a long prompt makes up for.
  const bool pays = tiling.token_tiles > 8 && WideTiling::of(stream, whole_tiles).waves < tiling.waves;
  return pays ? whole_tiles.in.rows : op.in.rows;
}

}  // namespace dspark::cuda::hopper
