#include "commands/bench/floor.h"

namespace dspark {
namespace {

/// Of multiplying `rows` rows by `values` bf16 values.
Cost gemm(double values, double rows) { return {.bytes = 2 * values, .flops = 2 * values * rows}; }

double cache_row(const MlaShape& mla) { return mla.latent_rank + mla.rope_dim; }

}  // namespace

Cost context_cost(const DrafterConfig& config, int ranks, int rows) {
  const double per_hidden = config.taps() * config.tap_width + config.layers * cache_row(config.mla);
  return gemm(per_hidden * config.hidden / ranks, rows);
}

double floor_ms(const DrafterConfig& config, int ranks, const RoundLoad& load, const Ceilings& ceilings) {
  const MlaShape& mla = config.mla;
  const double hidden = config.hidden;
  const double per_head = 1.0 * (mla.nope_dim + mla.rope_dim) * mla.query_rank +
                          1.0 * (mla.nope_dim + mla.value_dim) * mla.latent_rank + mla.value_dim * hidden;
  const double layer =
      (mla.query_rank + cache_row(mla)) * hidden + (mla.heads * per_head + 3 * hidden * config.mlp) / ranks;
  const double block = config.layers * layer + config.vocabulary * (hidden + config.markov_rank) / ranks;

  // A cache row is multiplied once whole, as a key, and once more without its rotated part, as a value.
  const double cache = cache_row(mla) * config.layers * load.batch * load.context;
  const double queries =
      1.0 * load.block_rows * mla.heads / ranks * (cache_row(mla) + mla.latent_rank) / cache_row(mla);
  return ceilings.floor_ms(context_cost(config, ranks, load.batch * load.new_rows)) +
         ceilings.floor_ms(gemm(block, load.batch * load.block_rows)) + ceilings.floor_ms(gemm(cache, queries));
}

}  // namespace dspark
