#pragma once

#include "kernels/ops/add_norm.h"

namespace dspark {

/// The GPU keeps every candidate's sums in shared memory.
inline constexpr int kMaxGpuResidualBlocks = 128;

/// Attention residuals: AddNorm, with a mixture in the residual's place before the norm.
///
///   residual += sum
///   mixed = the softmax-weighted mean of v, over the bank's entries and the residual, by query . v / rms(v)
///   out = norm(mixed)
///
/// The residual and the mixture are rounded before they are read. rms takes the width and epsilon of the norm.
struct MixResiduals {
  Matrix<const Bf16> sum;
  Matrix<const Bf16> bank;  // [rows, entries * sum.cols]
  /// [2, sum.cols]: the query is the product of the two rows.
  Matrix<const Bf16> query;
  Matrix<Bf16> mixed;
  Epilogue epilogue;

  constexpr int candidates() const { return bank.cols / sum.cols + 1; }
  constexpr const Bf16* candidate(int row, int index) const {
    return index + 1 < candidates() ? bank.row(row) + index * sum.cols : epilogue.residual.row(row);
  }
  constexpr AddNorm last_step() const { return {mixed, {.norm = epilogue.norm, .out = epilogue.out}}; }
};

}  // namespace dspark
