#pragma once

#include "kernels/candidate.h"
#include "kernels/matrix.h"
#include "kernels/weight.h"

namespace dspark {

/// The GPU keeps the embeddings of eight requests in shared memory.
inline constexpr int kMaxGpuMarkovRank = 4096;

/// Consecutive draft positions, for one rank's share of the vocabulary. At each:
///   logits = scale (base + projection embedding[previous token]), and best = max(best, the top-scoring token).
///
/// The arrays are those of the first step. A later step's logits lie one row of the share further on, and its
/// candidates one batch further on, so that one step's `best` is the next one's `previous`.
struct MarkovChain {
  int first_step = 0;
  /// More than one only if no other rank has a say.
  int steps = 1;
  Range vocabulary;
  Matrix<const Bf16> base;       // [requests, share]
  Matrix<const Bf16> embedding;  // [whole vocabulary, rank]; a rank of 0 means no bias
  Weight projection;             // [share, rank], in any format but MXFP4; multiplied as by Linear
  float scale = 1;
  const Candidate* previous = nullptr;  // [requests]
  Candidate* best = nullptr;            // [requests]
  Matrix<float> logits;                 // optional, [requests, share]

  /// The chain of just its `index`-th step.
  constexpr MarkovChain only(int index) const {
    MarkovChain one = *this;
    one.first_step += index;
    one.steps = 1;
    one.base.data += int64_t{index} * base.cols;
    one.logits.data += int64_t{index} * logits.cols;
    one.previous += index * base.rows;
    one.best += index * base.rows;
    return one;
  }

  constexpr Candidate candidate_of(int col, float logit) const { return make_candidate(logit, vocabulary.begin + col); }
};

}  // namespace dspark
