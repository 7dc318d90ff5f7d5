#pragma once

#include <cstdint>

#include "base/bf16.h"
#include "kernels/matrix.h"

namespace dspark {

/// In place of a token: the row of the output is already filled in.
inline constexpr int32_t kGivenEmbedding = -1;

/// Looks up each row's token in one rank's share of an embedding. Another rank's token gives zeros, so the ranks'
/// outputs sum to the embedding.
struct Embed {
  const int32_t* tokens = nullptr;  // [out.rows]
  Matrix<const Bf16> table;
  Range vocabulary;
  Matrix<Bf16> out;
};

}  // namespace dspark
