#include "model/target/verifier.h"

#include "kernels/ops/embed.h"
#include "kernels/ops/linear.h"
#include "kernels/phase.h"

namespace dspark {

VerifierActivations VerifierActivations::allocate(Arena& arena, const TargetConfig& config, const TargetShape& shape,
                                                  const Decoding& decoding, int rows) {
  // A reduction is no wider than the hidden state, so it takes a row of logits as several.
  const int width = round_up(config.vocabulary, shape.hidden);
  const int distribution = decoding.samples() && shape.shard.rank == 0 ? config.vocabulary : 0;
  VerifierActivations a{.last_states = arena.matrix<Bf16>(rows, shape.hidden),
                        .own_logits = arena.matrix<Bf16>(rows, width),
                        .best = arena.array<Candidate>(rows),
                        .probabilities = arena.matrix<float>(rows, distribution)};
  if (decoding.samples() || decoding.keeps_logits) {
    a.logits = shape.shard.ranks == 1 ? a.own_logits : arena.matrix<Bf16>(rows, width);
  }
  return a;
}

VerifierActivations VerifierActivations::first_rows(int rows) const {
  VerifierActivations a = *this;
  a.last_states.rows = a.own_logits.rows = a.logits.rows = a.probabilities.rows = rows;
  return a;
}

Verifier::Verifier(const TargetParts& parts, const Decoding& decoding)
    : decoding_(decoding),
      shard_(parts.shape.shard),
      vocabulary_(parts.config.vocabulary),
      share_(parts.shape.vocabulary),
      lm_head_(parts.weights.linear(parts.config.tied_embeddings ? "embed_tokens" : "lm_head")) {
  lm_head_.name = "lm_head";
}

void Verifier::forward(const TargetPass& pass, Matrix<const Bf16> states, const VerifierActivations& all) const {
  const Phase phase("verifier");
  Operations& ops = pass.ops;
  const bool prompts = pass.last_rows != nullptr;
  const Proposals proposals{pass.segments, prompts ? nullptr : pass.blocks.tokens};
  const VerifierActivations a = all.first_rows(prompts ? proposals.requests() : states.rows);
  if (prompts) {
    ops.run(Embed{pass.last_rows, states, {0, states.rows}, a.last_states});
    states = a.last_states;
  }
  const Matrix<Bf16> share = a.own_logits.columns({share_.begin, share_.begin + padded(share_)});
  ops.run(Linear{states, lm_head_, share});
  if (a.logits && shard_.ranks > 1) gather_logits(pass, a);

  if (!decoding_.samples()) {
    ops.run(BestTokens{share, share_, a.best});
    pass.group.argmax({a.best, a.best + share.rows});
    ops.run(VerifyGreedy{proposals, a.best, pass.verify_results});
    return;
  }
  if (shard_.rank == 0) {
    ops.run(Softmax{a.logits.columns({0, vocabulary_}), decoding_.temperature, decoding_.truncation, a.probabilities});
    ops.run(VerifySampled{decoding_.verification, proposals, a.probabilities, pass.distributions, pass.verify_results});
  }
  pass.group.argmax({pass.verify_results, pass.segments.size()});
}

void Verifier::gather_logits(const TargetPass& pass, const VerifierActivations& a) const {
  const int hidden = a.last_states.cols;
  pass.ops.copy(a.logits, a.own_logits);
  pass.group.sum({a.logits.data, a.logits.rows * (a.logits.cols / hidden), hidden});
}

}  // namespace dspark
