#include "runtime/drafter/engine.h"

#include <algorithm>

#include "kernels/phase.h"
#include "runtime/drafter/borrowing.h"
#include "runtime/drafter/inspection.h"
#include "runtime/engine/errors.h"
#include "runtime/engine/round_plan.h"

namespace dspark {

Engine::Engine(const ShardSpec& spec, Rank& rank, const DrafterFiles* files, int cache_pages)
    : spec_(spec),
      rank_(rank),
      arena_(rank.device()),
      weights_(spec.weights, rank.device()),
      vocabulary_(spec.config, arena_, rank.device()),
      model_({spec.config, spec.shape, weights_, upload_rope(spec.config.rope, arena_, rank.device()), vocabulary_,
              spec.options.certified_argmax}),
      cache_(spec.shape.attention.allocate_cache(arena_, cache_pages, spec.options.kv_cache)),
      context_(ContextActivations::allocate(arena_, spec.config, spec.shape, spec.options.prefill_rows)),
      activations_(spec.allocate_activations(arena_)),
      stage_(context_.taps, rank.device(), rank.threads()),
      round_buffer_(spec, cache_pages, rank.device()) {
  copy_lent_rows(spec, weights_, rank.device(), rank.threads());
  files != nullptr ? load(*files) : weights_.randomise(rank.threads());
}

void Engine::load(const DrafterFiles& files) {
  weights_.load(files.weights, rank_.threads());
  vocabulary_.assign(files.draft_tokens, weights_);
}

void Engine::capture_rounds() {
  // Never replayed: capturing a full chunk of a prompt has BLAS load its code now, not during the first request.
  rank_.device().capture_graph(
      [this] { enqueue({.context_rows = context_.taps.rows}, rank_.device(), rank_.group()); });
  if (spec_.draft_tokens() == 0) return;
  shapes_ = round_shapes(spec_.options.max_batch, spec_.draft_tokens(), spec_.options.prefill_rows);
  for (RoundShape shape : shapes_) {
    for (const bool keeps_logits : {false, true}) {
      if (keeps_logits ? !spec_.options.needs_logits() : spec_.options.inspect) continue;
      shape.keeps_logits = keeps_logits;
      graphs_[shape] = rank_.device().capture_graph([this, shape] { enqueue(shape, rank_.device(), rank_.group()); });
    }
  }
}

void Engine::run(const RoundPlan& plan) {
  const Phase phase(plan.blocks.empty() ? "prefill" : "round");
  RoundShape needed{static_cast<int>(plan.context.size()), static_cast<int>(plan.blocks.size())};
  if (needed.context_rows > 0 && (needed.requests == 0 || !fitting_shape(shapes_, needed))) {
    // A prompt's rows take far longer to compute than to launch. Rounding bounds the shapes that BLAS must plan for.
    const RoundShape shape{.context_rows = std::min(round_up(needed.context_rows, 16), context_.taps.rows)};
    round_buffer_.write(plan, shape);
    enqueue(shape, rank_.device(), rank_.group());
    rank_.group().wait();
    needed.context_rows = 0;
  }
  if (needed.requests == 0) return;
  last_shape_ = fitting_shape(shapes_, needed).value();
  last_shape_.keeps_logits = std::ranges::any_of(plan.blocks, [&](const auto& block) { return wants_logits(block); });
  round_buffer_.write(plan, last_shape_);
  replay_last_round();
  rank_.group().wait();
}

void Engine::enqueue(RoundShape shape, Operations& ops, Group& group) const {
  const Pass pass{ops, group, cache_, round_buffer_.fetch(shape)};
  if (shape.context_rows > 0) model_.encode_context(pass, context_.first_rows(shape.context_rows));
  if (shape.requests == 0) return;
  Activations activations = activations_.first_rows(pass.batch.blocks.rows.count);
  if (!shape.keeps_logits) activations.logits = {};
  model_.draft(pass, activations);
}

bool Engine::wants_logits(const RoundPlan::Block& block) const {
  return spec_.options.inspect || (spec_.options.probabilities && block.sampler.temperature != 0);
}

std::vector<Draft> Engine::drafts(const RoundPlan& plan) {
  const auto requests = static_cast<int>(plan.blocks.size());
  std::vector<Draft> drafts(requests);
  for (int r = 0; r < requests; ++r) {
    for (const DraftToken& token : round_buffer_.result(r)) {
      if (!std::isfinite(score_of(token.winner))) throw NonFiniteLogits(r);
      drafts[r].tokens.push_back(token_of(token.winner));
      if (spec_.config.confidence_head) drafts[r].confidence.push_back(token.confidence);
    }
    if (wants_logits(plan.blocks[r])) {
      inspect(spec_, rank_, activations_, vocabulary_, r, plan.blocks[r].sampler.temperature, drafts[r]);
    }
  }
  return drafts;
}

}  // namespace dspark
