#pragma once

#include <array>

#include "kernels/cuda/common/stream.h"
#include "kernels/cuda/hopper/stage_shape.h"
#include "kernels/ops/linear.h"

namespace dspark::cuda::hopper {

inline constexpr int kMaxStages = 12;
inline constexpr int kMaxSplits = 8;
/// A token's row of a finished tile, in floats. The four extra spread a column over the banks.
inline constexpr int kSumStride = kTileRows + 4;
/// The barriers come first.
inline constexpr int kBarrierBytes = kSlabAlignment;

/// The kernel's widths, in tokens. Those above 128 are only for bf16: other formats need registers beside the sums.
inline constexpr std::array kTokenWidths{8, 16, 32, 64, 96, 112, 128, 224, 256};
constexpr int widest_tile(WeightFormat format) { return format == WeightFormat::kBf16 ? 256 : 128; }

/// Sums are sent in small packets, which pays only for a few.
inline constexpr int kWidestPushedTile = 16;

/// How one GEMM is spread over blocks.
struct LinearTiling {
  /// The tokens that a block takes.
  int tokens = 0;
  /// Per group.
  int row_tiles = 0;
  /// Whether neighbouring blocks differ in their tokens, and so share weights in L2. Otherwise groups come one by one.
  bool tokens_first = true;
  /// The blocks of a cluster, and the steps along the inputs that each takes.
  int splits = 1;
  std::array<Range, kMaxSplits> shares{};
  /// Whether they send their sums to each other, or fetch them.
  bool pushes = false;

  int stages = 0;
  /// The stages that may be on their way at once while the kernel ahead still runs.
  int early_window = 0;
  /// The next kernel is launched when this many steps remain to be fetched.
  int launch_lead = 0;
  int shared_bytes = 0;
};

/// Whether even narrow tiles leave SMs idle, so that the GEMM is mostly start and end.
bool is_small(const Stream& stream, const Linear& op);

/// Whether our kernel is faster than cuBLASLt for this shape, as measured on an H100.
bool beats_blas(const Stream& stream, const Linear& op);

LinearTiling choose_tiling(const Stream& stream, const Linear& op, bool gated);

}  // namespace dspark::cuda::hopper
