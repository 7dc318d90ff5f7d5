#pragma once

#include "base/bf16.h"
#include "kernels/candidate.h"
#include "kernels/matrix.h"

namespace dspark {

struct DraftToken {
  Candidate winner = 0;
  float confidence = 0;
};

/// Writes a round's result, with confidence = sigmoid(weight . concat(hidden, embedding[previous token]) + bias).
struct EmitDrafts {
  /// [1 + drafts, requests]: the anchors, then each step's winners.
  Matrix<const Candidate> chain;
  /// [requests * block_rows, width]; a request's drafts come from the last rows of its block.
  Matrix<const Bf16> hidden;
  /// [vocabulary, rank]; a rank of 0 leaves it out.
  Matrix<const Bf16> embedding;
  /// Null without a confidence head.
  const Bf16* weight = nullptr;
  const Bf16* bias = nullptr;
  DraftToken* out = nullptr;  // [requests, drafts], in host memory

  constexpr int drafts() const { return chain.rows - 1; }
  constexpr int requests() const { return chain.cols; }
  constexpr const Bf16* hidden_of(int request, int draft) const {
    return hidden.row((request + 1) * (hidden.rows / requests()) - drafts() + draft);
  }
};

}  // namespace dspark
