#include "model/drafter/context_encoder.h"

#include "kernels/ops/norm_latents.h"
#include "kernels/phase.h"

namespace dspark {
namespace {

/// Of each layer's stacked projections, the rows after the query's.
Weight key_value_rows(Weight stacked, int query_rank) {
  stacked = stacked.rows({query_rank, stacked.outputs});
  stacked.name = "context_kv";
  return stacked;
}

}  // namespace

ContextEncoder::ContextEncoder(const Parts& parts)
    : columns_{parts.shape.tap_columns.begin, parts.shape.tap_columns.begin + padded(parts.shape.tap_columns)},
      projection_(parts.weights.linear("context_proj")),
      norm_(parts.hidden_norm("context_norm")),
      to_latents_(key_value_rows(parts.weights.linear("qkv_a_proj"), parts.shape.mla.query_rank)),
      latent_norm_(parts.latent_norm(0)),
      rope_(parts.rope) {
  const Matrix<const Bf16> weights = parts.weights.matrix("fc_norm");
  for (int tap = 0; tap < weights.rows; ++tap) {
    const Range columns{tap * weights.cols, (tap + 1) * weights.cols};
    if (columns.begin < columns_.end && columns_.begin < columns.end) {
      tap_norms_.push_back({columns, parts.norm(weights.row(tap), parts.config.tap_width)});
    }
  }
}

void ContextEncoder::forward(const Pass& pass, const ContextActivations& a) const {
  const Phase phase("context");
  for (const auto& [columns, norm] : tap_norms_) {
    pass.ops.run(AddNorm{a.taps.columns(columns), {.norm = norm, .out = a.normed_taps.columns(columns)}});
  }
  const Matrix<Bf16> taps = tap_norms_.empty() ? a.taps : a.normed_taps;
  pass.ops.run(Linear{taps.columns(columns_), projection_, a.partial});
  pass.group.reduce(a.partial, {.norm = norm_, .out = a.normed});
  pass.ops.run(Linear{a.normed, to_latents_, a.latents});
  pass.ops.run(NormLatents{.latents = a.latents,
                           .layers = pass.cache.layers,
                           .latent_width = pass.cache.latent_width,
                           .norm = latent_norm_});
  pass.ops.run(RopeAndCache{.rows = pass.batch.context, .rope = rope_, .latents = a.latents, .cache = pass.cache});
}

}  // namespace dspark
