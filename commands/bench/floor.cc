#include "commands/bench/floor.h"

#include "model/drafter/drafter_weights.h"

namespace dspark {
namespace {

/// The cost of multiplying `rows` rows by `values` bf16 values.
Cost gemm(double values, double rows) { return {.bytes = 2 * values, .flops = 2 * values * rows}; }

/// The size of the matrices that a block's rows pass through.
double block_values(const DrafterConfig& config, const DrafterShape& shape) {
  double values = 0;
  for (const WeightSpec& entry : drafter_weights(config, shape, false)) {
    const bool is_matrix = entry.slices.front().rows.extent > 1;
    if (is_matrix && !entry.lookup && entry.name != std::string_view("context_proj"))
      values += 1.0 * entry.rows() * entry.cols();
  }
  return values;
}

Cost attention_cost(const AttentionShard& attention, const RoundLoad& load) {
  double keys = 0;
  for (const CacheLayout::Layer& layer : attention.layout.layers()) {
    keys += 1.0 * load.batch * std::min(load.context, layer.mask.reach() + load.block_rows);
  }
  return {keys * attention.layer_bytes_per_token(CacheFormat::kBf16),
          keys * attention.flops_per_key() * load.block_rows};
}

}  // namespace

Cost context_cost(const DrafterConfig& config, int ranks, int rows) {
  const int kv_width = DrafterShape(config, {}, WeightFormat::kBf16).attention.kv_width();
  const double per_hidden = 1.0 * config.taps() * config.tap_width + 1.0 * config.layers * kv_width;
  return gemm(per_hidden * config.hidden / ranks, rows);
}

double floor_ms(const DrafterConfig& config, int ranks, const RoundLoad& load, const Ceilings& ceilings,
                std::optional<int> window) {
  const DrafterShape shape(config, {ranks - 1, ranks}, WeightFormat::kBf16, window);
  return ceilings.floor_ms(context_cost(config, ranks, load.batch * load.new_rows)) +
         ceilings.floor_ms(gemm(block_values(config, shape), load.batch * load.block_rows)) +
         ceilings.floor_ms(attention_cost(shape.attention, load));
}

}  // namespace dspark
