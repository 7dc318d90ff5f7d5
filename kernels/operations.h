#pragma once

#include <cstddef>

#include "kernels/add_norm.h"
#include "kernels/attention.h"
#include "kernels/embed.h"
#include "kernels/emit_drafts.h"
#include "kernels/linear.h"
#include "kernels/markov_chain.h"
#include "kernels/norm_latents.h"
#include "kernels/rescore.h"
#include "kernels/rotate_and_cache.h"

namespace dspark {

/// What a model is made of. Each operation is a plain value, with one form in cpu/ and one in cuda/. They take effect
/// in the order of the calls, possibly after the calls return.
class Operations {
 public:
  Operations() = default;
  Operations(const Operations&) = delete;
  Operations& operator=(const Operations&) = delete;
  virtual ~Operations() = default;

  virtual void run(const Linear& op) = 0;
  virtual void run(const GatedLinear& op) = 0;
  virtual void run(const Quantise& op) = 0;
  virtual void run(const AddNorm& op) = 0;
  virtual void run(const NormLatents& op) = 0;
  virtual void run(const Embed& op) = 0;
  virtual void run(const RotateAndCache& op) = 0;
  virtual void run(const Attention& op) = 0;
  virtual void run(const MarkovChain& op) = 0;
  virtual void run(const Rescore& op) = 0;
  virtual void run(const EmitDrafts& op) = 0;
};

}  // namespace dspark
