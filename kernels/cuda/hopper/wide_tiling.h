#pragma once

#include "kernels/cuda/common/stream.h"
#include "kernels/ops/linear.h"

namespace dspark::cuda::hopper {

/// How wide_linear() deals a GEMM's tiles to its clusters.
struct WideTiling {
  /// Sixteen blocks of 7 rows.
  static constexpr int kBlockTokens = 112;
  static constexpr int kWeightRows = 256;

  static WideTiling of(const Stream& stream, const Linear& op);

  /// 1, or 2 that share their weights.
  int cluster_blocks = 0;
  int token_tiles = 0;
  int tiles = 0;
  int clusters = 0;
  /// The most tiles that a cluster takes.
  int waves = 0;
  /// Along the inputs.
  int steps = 0;
};

/// Whether wide_linear() can take this GEMM, and is the fastest way to, as measured on an H100.
bool suits_wide_linear(const Stream& stream, const Linear& op, bool gated);

/// All the rows of an ungated GEMM that suits it, unless a long prompt's last, partial tile of tokens would cost a
/// wave: linear() takes those.
int rows_for_wide_linear(const Stream& stream, const Linear& op);

}  // namespace dspark::cuda::hopper
