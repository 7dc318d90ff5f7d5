#include "model/layers/mla.h"

#include "kernels/ops/attention.h"
#include "kernels/ops/norm_latents.h"

namespace dspark {

MlaActivations MlaActivations::allocate(Arena& arena, const MlaShape& shape, int rows, Needs needs) {
  const auto of_width = [&](int cols) { return arena.matrix<Bf16>(rows, cols); };
  const int cache_row = shape.latent_rank + shape.rope_dim;
  const int64_t parts_bytes = needs.batch_invariant ? fixed_parts_bytes(rows, shape.heads, shape.latent_rank) : 0;
  return {.latents = of_width(shape.query_rank + cache_row),
          .query_latent = arena.gemm_input(rows, shape.query_rank, needs.format),
          .queries = of_width(shape.heads * (shape.nope_dim + shape.rope_dim)),
          .absorbed_queries = of_width(shape.heads * cache_row),
          .attended = of_width(shape.heads * shape.latent_rank),
          .values = of_width(needs.value_padding + shape.heads * shape.value_dim),
          .gates = of_width(needs.output_gate ? shape.heads * shape.value_dim : 0),
          .attention_parts = arena.array<std::byte>(parts_bytes)};
}

MlaActivations MlaActivations::first_rows(int rows) const {
  MlaActivations a = *this;
  a.latents.rows = a.queries.rows = a.absorbed_queries.rows = a.attended.rows = a.values.rows = a.gates.rows = rows;
  a.query_latent = query_latent.resized(rows);
  return a;
}

Mla::Mla(const Weights& weights, int layer, const Config& config)
    : own_(config),
      to_queries_(weights.linear("q_b_proj", layer)),
      absorb_keys_(weights.linear("w_uk", layer)),
      to_values_(weights.linear("w_uv", layer)),
      output_(weights.linear("o_proj", layer)) {}

void Mla::attend(Operations& ops, const Cache& caches, const Blocks& blocks, Activation<const Bf16> in,
                 const MlaActivations& a) const {
  const Cache cache = caches.layer(own_.cache_layer);
  const int heads = to_values_.groups;
  const int query_rank = a.query_latent.cols;
  const Matrix<Bf16> cache_rows = a.latents.columns({query_rank, a.latents.cols});

  ops.run(Linear{in, own_.to_latents, a.latents});
  NormLatents norms{.latents = cache_rows, .latent_width = cache.latent_width, .norm = own_.latent_norm};
  if (query_rank > 0)
    norms.query = {a.latents.columns({0, query_rank}), {.norm = own_.query_norm, .out = a.query_latent}};
  ops.run(norms);
  ops.run(Linear{query_rank > 0 ? Activation<const Bf16>(a.query_latent) : in, to_queries_, a.queries});
  // These two fill the end and the start of each head's absorbed query.
  ops.run(RopeAndCache{.rows = blocks.rows,
                       .rope = own_.rope,
                       .latents = cache_rows,
                       .cache = cache,
                       .heads = heads,
                       .queries = a.queries,
                       .rotated_queries = a.absorbed_queries});
  ops.run(Linear{a.queries, absorb_keys_, a.absorbed_queries});
  ops.run(Attention{.queries = a.absorbed_queries.data,
                    .block_rows = blocks.rows_each(),
                    .heads = heads,
                    .cache = cache,
                    .sequences = blocks.sequences,
                    .scale = own_.scale,
                    .causal = own_.causal,
                    .out = a.attended.data,
                    .fixed_parts = a.attention_parts,
                    .upcoming = output_.quants()});
  ops.run(Linear{a.attended, to_values_, head_values(a)});
}

}  // namespace dspark
