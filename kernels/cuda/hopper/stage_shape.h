#pragma once

#include <cstdint>

#include "kernels/cuda/hopper/tensor_map.h"
#include "kernels/ops/linear.h"

namespace dspark::cuda::hopper {

/// The weight rows that a block takes: one slab for each of two warpgroups.
inline constexpr int kTileRows = 128;
/// Slabs must start on a multiple of this.
inline constexpr int kSlabAlignment = 1024;

/// What one step of a GEMM reads: a slab's width of the weights, and as many columns of the tokens.
struct StageShape {
  WeightFormat format = WeightFormat::kBf16;
  /// Whether the tokens come as FP8.
  bool token_quants = false;

  static constexpr StageShape of(const Linear& op) { return {op.weight.format, op.reads_quants()}; }

  constexpr int columns() const { return kSlabRowBytes * 8 / bits_per_value(format); }
  constexpr int runs() const { return columns() / kScaleRun; }
  constexpr int token_slabs() const { return token_quants ? 1 : columns() / kSlabColumns; }

  /// Weights, tokens, then the scales of both.
  constexpr int bytes(int tokens) const {
    const int scales = runs() * kTileRows + (format == WeightFormat::kFp8 ? tokens : 0);
    return round_up((kTileRows + token_slabs() * tokens) * kSlabRowBytes + scales * int{sizeof(ScaleWord)},
                    kSlabAlignment);
  }
};

}  // namespace dspark::cuda::hopper
