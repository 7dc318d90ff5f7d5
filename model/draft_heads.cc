#include "model/draft_heads.h"

#include "kernels/phase.h"

namespace dspark {

DraftHeads::DraftHeads(const Parts& parts)
    : vocabulary_(parts.shape.vocabulary),
      whole_vocabulary_(parts.shape.ranks == 1),
      logit_scale_(parts.config.logit_scale),
      lm_head_(parts.weights.linear("lm_head")),
      markov_embedding_(parts.weights.matrix("markov_w1")),
      markov_projection_(parts.weights.matrix("markov_w2")),
      confidence_embedding_(parts.config.confidence_reads_markov ? markov_embedding_ : Matrix<const Bf16>{}),
      confidence_weight_(parts.weights.matrix("confidence_weight").data),
      confidence_bias_(parts.weights.matrix("confidence_bias").data) {}

void DraftHeads::forward(const Pass& pass, const Activations& a) const {
  const Phase phase("heads");
  const Batch& batch = pass.batch;
  const int requests = batch.sequences.count;
  const int block_rows = batch.block.count / requests;
  const int drafts = batch.chain.rows - 1;

  pass.ops.run(Linear{a.normed, lm_head_, a.base_logits});
  const int steps_at_once = whole_vocabulary_ ? drafts : 1;
  for (int step = 0; step < drafts; step += steps_at_once) {
    const int row = block_rows - drafts + step;
    pass.ops.run(MarkovChain{.first_step = step,
                             .steps = steps_at_once,
                             .vocabulary = vocabulary_,
                             .base = a.base_logits.every(block_rows, row),
                             .embedding = markov_embedding_,
                             .projection = markov_projection_,
                             .scale = logit_scale_,
                             .samplers = batch.samplers,
                             .previous = batch.chain.row(step),
                             .best = batch.chain.row(step + 1),
                             .logits = a.logits.every(block_rows, row)});
    pass.group.argmax({batch.chain.row(step + steps_at_once), static_cast<size_t>(requests)});
  }
  pass.ops.run(EmitDrafts{.chain = batch.chain,
                          .hidden = a.normed,
                          .embedding = confidence_embedding_,
                          .weight = confidence_weight_,
                          .bias = confidence_bias_,
                          .out = batch.results});
}

}  // namespace dspark
