#pragma once

#include <algorithm>

#include "kernels/cuda/common/stream.h"
#include "kernels/ops/linear.h"

namespace dspark::cuda {

/// Some rows of a GEMM, all of which take one group of its weight.
struct TokenTile {
  int group = 0;
  Range rows;
};

/// How a GEMM's rows are dealt to blocks. Without a routing, every group has every row. With one, only the device
/// knows, so a small kernel lists the tiles first, and the grid has room for as many as there can be.
struct TokenTiles {
  static TokenTiles of(const Linear& op, int width) {
    const int rows = op.in.rows;
    const int groups = op.weight.groups;
    // Each group that has a row starts a tile, and the other rows fill more.
    const int begun = std::min(groups, rows);
    const int per_group = ceil_div(rows, width);
    return {width, rows, per_group, op.routing ? begun + (rows - begun) / width : groups * per_group};
  }

  constexpr TokenTile operator[](int index) const {
    if (listed != nullptr) return listed[index];
    const int first = index % per_group * width;
    return {index / per_group, {first, std::min(first + width, rows)}};
  }

  int width = 0;
  int rows = 0;
  int per_group = 0;
  int count = 0;
  /// Only with a routing. Those that it does not need come last, and have no rows.
  TokenTile* listed = nullptr;
};

/// Into tiles of at most `width`. With a routing, their list is left in `scratch`.
TokenTiles deal_rows(const Stream& stream, const Linear& op, int width, std::byte* scratch);

}  // namespace dspark::cuda
