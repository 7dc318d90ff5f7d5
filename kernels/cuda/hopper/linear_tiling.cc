#include "kernels/cuda/hopper/linear_tiling.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "kernels/cuda/common/token_tiles.h"
#include "kernels/cuda/hopper/tensor_map.h"

namespace dspark::cuda::hopper {
namespace {

/// While reading the weights is the limit, a block takes under half of an SM, so that another, perhaps of the next
/// GEMM, can move in beside it.
constexpr int kHalfSmBytes = 104 << 10;

/// The most tokens in a tile that two blocks on one SM can take.
constexpr int kWidestHalfSmTile = 64;

int stages_within(int bytes, int stage_bytes) { return std::min((bytes - kBarrierBytes) / stage_bytes, kMaxStages); }

/// With an SM for each block. A cluster lies within one GPC, and their sizes differ from card to card.
int clusters_at_once(const Stream& stream, int splits) {
  return (splits <= 2 ? stream.sm_count : stream.sm_count * 6 / 7) / splits;
}

/// For few rows, where reading the weights is the limit. Splitting fills idle SMs, but gains nothing once a block can
/// fetch all of its weights ahead. Unpacking MXFP4 takes two blocks to keep an SM busy.
int splits_for_streaming(const Stream& stream, WeightFormat format, int tiles, int steps, int stages) {
  // With about one tile for each SM, some SMs would have none or two. Halves even that out.
  if (format == WeightFormat::kBf16 && steps >= 32 && tiles > stream.sm_count / 2 && tiles < stream.sm_count * 4 / 3)
    return 2;
  const int blocks_per_sm = format == WeightFormat::kMxfp4 ? 2 : 1;
  int splits = std::min(ceil_div(steps, stages), kMaxSplits);
  // A short stream wants every SM's ring, even if a few SMs then take two blocks. Clusters of 7 fit a GPC badly.
  const int filling = ceil_div(stream.sm_count, tiles);
  if (blocks_per_sm == 1 && filling > 4 && filling != 7 && filling <= splits && steps <= 24 * filling) return filling;
  while (splits > 1 && tiles > blocks_per_sm * clusters_at_once(stream, splits)) --splits;
  return splits;
}

/// For more rows: microseconds, as fitted to 200 GEMMs of one rank's share of a drafter on an H100.
double expected_time(const Stream& stream, const Linear& op, int row_tiles, int steps, int tokens, int splits) {
  const WeightFormat format = op.weight.format;
  const TokenTiles tiles = TokenTiles::of(op, tokens);
  const double step = format == WeightFormat::kBf16    ? 0.08 + 0.0007 * tokens
                      : format == WeightFormat::kMxfp4 ? 0.18 + 0.0048 * tokens
                                                       : 0.08 + 0.0012 * tokens;
  const double ends = 2 + 0.004 * tokens + (splits > 1 ? 0.16 * splits + 0.0113 * tokens : 0);
  const double rereading = 0.073e-6 * static_cast<double>(op.weight.bytes()) * (tiles.per_group - 1);
  const int turns = ceil_div(row_tiles * tiles.count, clusters_at_once(stream, splits));
  const double streaming = turns * ceil_div(steps, splits) * step;
  if (turns == 1 || tokens > kWidestHalfSmTile) return rereading + streaming + turns * ends;
  // Two blocks on an SM hide each other's ends, and some of their unpacking or scaling.
  return rereading + streaming * (format == WeightFormat::kBf16 ? 1.2 : 0.8) + ceil_div(turns, 2) * ends;
}

/// Sets `tokens` and `splits`.
void divide_work(const Stream& stream, const Linear& op, int steps, LinearTiling& tiling) {
  const WeightFormat format = op.weight.format;
  const auto tiles_of = [&](int tokens) { return tiling.row_tiles * TokenTiles::of(op, tokens).count; };
  const auto for_streaming = [&](int tiles, StageShape shape, int tokens) {
    return splits_for_streaming(stream, format, tiles, steps, stages_within(kHalfSmBytes, shape.bytes(tokens)));
  };
  // The splits fix the order of the sums, so for batch invariance they are always those of a lone request.
  Range splits{1, std::min(steps, kMaxSplits) + 1};
  if (stream.batch_invariant)
    splits = Range{0, 1}.moved(for_streaming(tiling.row_tiles * op.weight.groups, {format}, 8));

  if (op.routing || op.in.rows <= kWidestPushedTile) {
    const int rows = op.routing ? ceil_div(op.in.rows, op.weight.groups) : op.in.rows;
    tiling.tokens = *std::ranges::lower_bound(kTokenWidths, ceil_div(rows, ceil_div(rows, kWidestHalfSmTile)));
    tiling.splits = stream.batch_invariant ? splits.begin
                                           : for_streaming(tiles_of(tiling.tokens), StageShape::of(op), tiling.tokens);
    return;
  }
  double least = INFINITY;
  for (const int tokens : kTokenWidths) {
    for (int count = splits.begin; count < splits.end && tokens <= widest_tile(format); ++count) {
      const double time = expected_time(stream, op, tiling.row_tiles, steps, tokens, count);
      if (time < least) std::tie(least, tiling.tokens, tiling.splits) = std::tuple(time, tokens, count);
    }
  }
}

}  // namespace

bool is_small(const Stream& stream, const Linear& op) {
  const int tiles = ceil_div(op.weight.outputs, kTileRows) * TokenTiles::of(op, kWidestHalfSmTile).count;
  return tiles <= stream.sm_count * (op.weight.groups > 1 ? 2 : 1);
}

bool beats_blas(const Stream& stream, const Linear& op) {
  // Once arithmetic is the limit, ours wins only by splitting a matrix of few tiles. With FP8, cuBLASLt catches up
  // soon.
  const bool long_fp8 = op.weight.is_quantised() && op.in.rows > 256 && op.weight.inputs > 2048;
  return op.in.rows <= 128 || (is_small(stream, op) && !long_fp8);
}

LinearTiling choose_tiling(const Stream& stream, const Linear& op, bool gated) {
  const StageShape shape = StageShape::of(op);
  LinearTiling tiling{
      .row_tiles = gated ? ceil_div(op.weight.outputs / 2, kTileRows / 2) : ceil_div(op.weight.outputs, kTileRows),
      .tokens_first = op.weight.groups == 1};
  const int steps = ceil_div(op.weight.inputs, shape.columns());
  divide_work(stream, op, steps, tiling);

  const int tiles = tiling.row_tiles * TokenTiles::of(op, tiling.tokens).count;
  const int stage_bytes = shape.bytes(tiling.tokens);
  // Wider stages hold fewer weights, so if there are SMs enough, a deep ring gains more than a neighbour would.
  const bool has_own_sm =
      tiling.tokens > kWidestPushedTile && !op.routing && tiles <= clusters_at_once(stream, tiling.splits);
  const int least_stages = shape.format == WeightFormat::kMxfp4 ? 2 : 3;
  const bool shares_sm =
      !has_own_sm && tiling.tokens <= kWidestHalfSmTile && stages_within(kHalfSmBytes, stage_bytes) >= least_stages;
  const int most_stages = stages_within(shares_sm ? kHalfSmBytes : stream.max_shared_bytes, stage_bytes);
  for (int block = 0; block < tiling.splits; ++block) tiling.shares[block] = even_part(steps, block, tiling.splits);
  tiling.pushes = tiling.splits > 1 && tiling.tokens <= kWidestPushedTile;
  const int blocks = tiles * tiling.splits;
  const int steps_each = ceil_div(steps, tiling.splits);
  const bool long_stream = steps_each > (shape.format == WeightFormat::kBf16 ? 60 : 25);
  tiling.stages = std::min(most_stages, steps_each);
  // Blocks that start early tend to pair up on whichever SMs are free, and then lag. Over half an SM each, they cannot.
  if (shares_sm && long_stream && tiles <= clusters_at_once(stream, tiling.splits))
    tiling.stages = stream.max_shared_bytes / 2 / stage_bytes + 1;
  const int sum_bytes = tiling.tokens * kSumStride * int{sizeof(float)};
  tiling.shared_bytes = kBarrierBytes + std::max(tiling.stages * stage_bytes, sum_bytes);

  const auto steps_for = [&](int megabytes) {
    return std::max(1, megabytes * 1'000'000 / (kTileRows * kSlabRowBytes) / blocks);
  };
  // A launch and its first misses take about as long as reading 20 MB. The blocks of a long stream drift apart, and
  // the slowest decides.
  tiling.launch_lead = steps_for(long_stream ? 40 : 20);
  // With 2 MB on its way, memory's latency is close to that of an idle GPU. The kernels ahead mind it less once they
  // have more rows.
  tiling.early_window = steps_for(tiling.tokens <= kWidestPushedTile ? 2 : 4);
  return tiling;
}

}  // namespace dspark::cuda::hopper
