#include "kernels/cuda/hopper/wide_tiling.h"

#include "kernels/cuda/hopper/stage_shape.h"

namespace dspark::cuda::hopper {
namespace {

constexpr int kTileTokens = WideTiling::kClusterBlocks * WideTiling::kBlockTokens;

int most_clusters(const Stream& stream) { return stream.sm_count / WideTiling::kClusterBlocks; }

}  // namespace

WideTiling WideTiling::of(const Stream& stream, const Linear& op) {
  WideTiling tiling{.token_tiles = ceil_div(op.in.rows, kTileTokens),
                    .steps = ceil_div(op.weight.inputs, StageShape::of(op).columns())};
  tiling.tiles = tiling.token_tiles * ceil_div(op.weight.outputs, kWeightRows);
  tiling.waves = ceil_div(tiling.tiles, most_clusters(stream));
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
      1.0 * WideTiling::of(stream, op).waves * most_clusters(stream) * kTileTokens * WideTiling::kWeightRows;
  // Fusing the gate makes up for more waste, and so does having no cuBLASLt to turn to.
  return 1.0 * op.in.rows * op.weight.outputs >= (gated || is_mxfp4 ? 0.6 : 0.8) * room;
}

}  // namespace dspark::cuda::hopper
