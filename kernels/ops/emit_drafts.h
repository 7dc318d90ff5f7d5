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
  /// Only for a reduced vocabulary: the tokens that the chain's winners stand for, from the id `first_id` on.
  const int32_t* tokens = nullptr;
  int first_id = 0;
  DraftToken* out = nullptr;  // [requests, drafts], in host memory

  constexpr int drafts() const { return chain.rows - 1; }
  constexpr int requests() const { return chain.cols; }
  constexpr Candidate winner(int request, int draft) const {
    const Candidate best = chain.row(draft + 1)[request];
    return tokens == nullptr ? best : make_candidate(score_of(best), tokens[token_of(best) - first_id]);
  }
  constexpr const Bf16* hidden_of(int request, int draft) const {
    return hidden.row((request + 1) * (hidden.rows / requests()) - drafts() + draft);
  }
};

}  // namespace dspark
