#include <cub/block/block_scan.cuh>

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/token_tiles.h"
#include "kernels/ops/experts.h"

namespace dspark::cuda {
namespace {

/// A thread takes a group.
__global__ __launch_bounds__(kMaxExperts) void list_tiles_kernel(const int32_t* starts, int groups, TokenTiles tiles) {
  using Scan = cub::BlockScan<int, kMaxExperts, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  begin_short_kernel();
  const auto group = static_cast<int>(threadIdx.x);
  const Range rows = group < groups ? Range{starts[group], starts[group + 1]} : Range{};
  int place = 0;
  int used = 0;
  Scan(storage).ExclusiveSum(ceil_div(rows.size(), tiles.width), place, used);
  for (int first = rows.begin; first < rows.end; first += tiles.width) {
    tiles.listed[place++] = {group, {first, min(first + tiles.width, rows.end)}};
  }
  for (int i = used + group; i < tiles.count; i += kMaxExperts) tiles.listed[i] = {};
}

}  // namespace

TokenTiles deal_rows(const Stream& stream, const Linear& op, int width, std::byte* scratch) {
  TokenTiles tiles = TokenTiles::of(op, width);
  if (op.routing) {
    tiles.listed = reinterpret_cast<TokenTile*>(scratch);
    launch(stream, list_tiles_kernel, {dim3(1), kMaxExperts}, op.routing.starts, op.weight.groups, tiles);
  }
  return tiles;
}

}  // namespace dspark::cuda
