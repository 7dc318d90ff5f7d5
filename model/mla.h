#pragma once

#include "model/activations.h"
#include "model/parts.h"
#include "model/pass.h"

namespace dspark {

/// Multi-head latent attention in its absorbed form, for this rank's heads: the key projection moves onto the query
/// and the value projection onto the output, so that all heads attend to the cache rows themselves.
class Mla {
 public:
  Mla(const Parts& parts, int layer);

  /// From `a.normed` to this rank's term of the output, in `a.partial`. Writes the block's own cache rows.
  void forward(const Pass& pass, const Activations& a) const;

 private:
  int layer_;
  int heads_;
  float scale_;
  bool causal_;
  Rotation rotation_;
  Weight to_latents_;
  Norm query_norm_;
  Norm latent_norm_;
  Weight to_queries_;
  Weight absorb_keys_;
  Weight to_values_;
  Weight output_;
};

}  // namespace dspark
