#pragma once

#include "model/activations.h"
#include "model/parts.h"
#include "model/pass.h"

namespace dspark {

/// The LM head, the Markov chain and the confidence head. Each rank scores its share of the vocabulary, and ranks
/// exchange only their best candidate for each position.
class DraftHeads {
 public:
  explicit DraftHeads(const Parts& parts);

  /// From the final hidden states in `a.normed` to the batch's results.
  void forward(const Pass& pass, const Activations& a) const;

 private:
  Range vocabulary_;
  bool whole_vocabulary_;
  float logit_scale_;
  Weight lm_head_;
  Matrix<const Bf16> markov_embedding_;
  Matrix<const Bf16> markov_projection_;
  Matrix<const Bf16> confidence_embedding_;
  const Bf16* confidence_weight_;
  const Bf16* confidence_bias_;
};

}  // namespace dspark
