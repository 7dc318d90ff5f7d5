#include "model/activations.h"

namespace dspark {

ContextActivations ContextActivations::allocate(Arena& arena, const DrafterConfig& config, const ShardShape& shape,
                                                int rows) {
  const auto of_width = [&](int cols) { return arena.matrix<Bf16>(rows, cols); };
  const int tap_row = config.taps() * shape.tap_width;
  return {.taps = of_width(tap_row),
          .normed_taps = of_width(config.norm_taps ? tap_row : 0),
          .partial = of_width(shape.hidden),
          .normed = of_width(shape.hidden),
          .latents = of_width(config.layers * shape.cache_row())};
}

ContextActivations ContextActivations::first_rows(int rows) const {
  ContextActivations a = *this;
  a.taps.rows = a.normed_taps.rows = a.partial.rows = a.normed.rows = a.latents.rows = rows;
  return a;
}

Activations Activations::allocate(Arena& arena, const ShardShape& shape, int rows, bool keep_logits) {
  const auto of_width = [&](int cols) { return arena.matrix<Bf16>(rows, cols); };
  const MlaShape& mla = shape.mla;
  return {.residual = of_width(shape.hidden),
          .normed = of_width(shape.hidden),
          .partial = of_width(shape.hidden),
          .latents = of_width(mla.query_rank + shape.cache_row()),
          .query_latent = of_width(mla.query_rank),
          .queries = of_width(mla.heads * (mla.nope_dim + mla.rope_dim)),
          .absorbed_queries = of_width(mla.heads * shape.cache_row()),
          .attended = of_width(mla.heads * mla.latent_rank),
          .values = of_width(mla.heads * mla.value_dim),
          .gate_up = of_width(2 * padded(shape.mlp)),
          .gated = of_width(padded(shape.mlp)),
          .base_logits = of_width(padded(shape.vocabulary)),
          .logits = arena.matrix<float>(rows, keep_logits ? padded(shape.vocabulary) : 0)};
}

Activations Activations::first_rows(int rows) const {
  Activations a = *this;
  for (Matrix<Bf16>* matrix : {&a.residual, &a.normed, &a.partial, &a.latents, &a.query_latent, &a.queries,
                               &a.absorbed_queries, &a.attended, &a.values, &a.gate_up, &a.gated, &a.base_logits}) {
    matrix->rows = rows;
  }
  a.logits.rows = rows;
  return a;
}

}  // namespace dspark
