#pragma once

#include "kernels/cuda/ptx.cuh"

namespace dspark::cuda {

/// 16 weight rows by 32 `kChunks` columns, in one warp's registers, for products with few tokens.
///
/// The weights take the 16-row side of the mma and the tokens its 8-column side, so 7 tokens waste almost nothing. A
/// dot product does not care about the order of its terms, so each lane loads 16 contiguous bytes of a weight row and
/// the same 16 of a token's row, straight into the operand registers: no shuffles and no shared memory.
template <int kChunks>
class WeightPanel {
 public:
  static constexpr int kColumns = 32 * kChunks;

  /// Each quad names its two rows. Columns from `end` on count as zeros.
  __device__ void load(const Bf16* first_row, const Bf16* second_row, int begin, int end) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int col = column(begin, chunk);
      first_[chunk] = col < end ? load_streaming(first_row + col) : Vector{};
      second_[chunk] = col < end ? load_streaming(second_row + col) : Vector{};
    }
  }

  /// Each quad names its token's row in each tile of 8 tokens.
  template <int kTiles>
  __device__ void multiply(float (&sums)[kTiles][4], const Bf16* const (&tokens)[kTiles], int begin, int end) const {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int col = column(begin, chunk);
      const Vector& a = first_[chunk];
      const Vector& b = second_[chunk];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const Vector x = col < end ? load_vector(tokens[tile] + col) : Vector{};
        mma(sums[tile], {a.x, b.x, a.y, b.y}, x.x, x.y);
        mma(sums[tile], {a.z, b.z, a.w, b.w}, x.z, x.w);
      }
    }
  }

 private:
  __device__ static int column(int begin, int chunk) { return begin + 32 * chunk + kVectorWidth * quad_lane(); }

  Vector first_[kChunks];
  Vector second_[kChunks];
};

}  // namespace dspark::cuda
