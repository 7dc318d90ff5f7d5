#pragma once

#include "kernels/cache.h"
#include "kernels/matrix.h"

namespace dspark {

struct Rope {
  /// [pairs], in whole turns per position. Doubles, because fp32 angles are off by 0.03 rad near position 10^6.
  /// Null: nothing is rotated.
  const double* turns = nullptr;
  int pairs = 0;
  float amplitude = 1;
  bool interleaved = true;

  /// The two channels of a pair.
  constexpr int first(int pair) const { return interleaved ? 2 * pair : pair; }
  constexpr int second(int pair) const { return interleaved ? 2 * pair + 1 : pair + pairs; }
};

/// For each row and each layer of `cache`: rotates the key, and writes it and the latent to the row's slot.
/// With `heads`, it also rotates the row's queries.
struct RopeAndCache {
  Rows rows;
  Rope rope;
  Matrix<const Bf16> latents;  // [rows, layers * (latent + rope)]
  Cache cache;

  int heads = 0;
  /// [rows, heads * any width]: the last `cache.rope_width` channels of each head are read, and written.
  Matrix<const Bf16> queries;
  Matrix<Bf16> rotated_queries;

  constexpr const Bf16* query(int row, int head) const { return rope_part(queries, row, head); }
  constexpr Bf16* rotated_query(int row, int head) const { return rope_part(rotated_queries, row, head); }

  template <class T>
  constexpr T* rope_part(Matrix<T> matrix, int row, int head) const {
    return matrix.row(row) + (head + 1) * (matrix.cols / heads) - cache.rope_width;
  }
};

}  // namespace dspark
