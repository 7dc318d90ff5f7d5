#pragma once

#include "kernels/candidate.h"
#include "kernels/matrix.h"
#include "kernels/random.h"

namespace dspark {

/// How one request picks its drafts in one round.
struct Sampler {
  uint64_t key = 0;
  /// 0: greedy.
  float temperature = 0;

  DSPARK_HOST_DEVICE float score(float logit, int step, int32_t token) const {
    return temperature == 0 ? logit : logit / temperature + gumbel_noise(random_bits(key, step), token);
  }
};

/// One draft position, for one rank's share of the vocabulary:
///   logits = scale (base + projection embedding[previous token]), and best = max(best, the top-scoring token).
struct MarkovStep {
  int step = 0;
  Range vocabulary;
  Matrix<const Bf16> base;        // [requests, share]
  Matrix<const Bf16> embedding;   // [whole vocabulary, rank]; a rank of 0 means no bias
  Matrix<const Bf16> projection;  // [share, rank]
  float scale = 1;
  const Sampler* samplers = nullptr;    // [requests]
  const Candidate* previous = nullptr;  // [requests]
  Candidate* best = nullptr;            // [requests]
  Matrix<float> logits;                 // optional, [requests, share]

  /// Finishes one logit of the share from `sum`, its base plus its bias.
  DSPARK_HOST_DEVICE Candidate candidate(int request, int col, float sum) const {
    const float logit = scale * sum;
    if (logits) logits.row(request)[col] = logit;
    const int32_t token = vocabulary.begin + col;
    return make_candidate(samplers[request].score(logit, step, token), token);
  }
};

}  // namespace dspark
