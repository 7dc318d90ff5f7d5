#include "model/layers/attention.h"

#include <fmt/format.h>

#include <numbers>

namespace dspark {
namespace {

MlaShard shard_of(const MlaShape& shape, Shard shard, WeightFormat format) { return {shape, shard, format}; }
GqaShard shard_of(const GqaShape& shape, Shard shard, WeightFormat format) { return {shape, shard, format}; }

std::variant<Mla, Gqa> make_layer(const AttentionShard& shard, const Weights& weights, AttentionSetup setup) {
  setup.place = shard.layout.place_of(setup.layer);
  setup.mask = shard.layout.layers().at(setup.place).mask;
  if (const auto* mla = std::get_if<MlaShard>(&shard.kind)) return Mla(*mla, weights, setup);
  return Gqa(std::get<GqaShard>(shard.kind), weights, setup);
}

}  // namespace

AttentionShard::AttentionShard(const AttentionShape& shape, Shard shard, WeightFormat format, CacheLayout cache_layout)
    : kind(std::visit([&](const auto& sizes) -> decltype(kind) { return shard_of(sizes, shard, format); }, shape)),
      layout(std::move(cache_layout)) {}

void AttentionShard::add_weights(WeightTable& table, std::string_view prefix, int hidden) const {
  std::vector<LayerTable> layers;
  for (const CacheLayout::Layer& layer : layout.layers()) {
    layers.push_back({table, layer.index, fmt::format("{}{}.", prefix, layer.index), hidden});
  }
  if (!layers.empty()) std::visit([&](const auto& shard) { shard.add_weights(layers); }, kind);
}

AttentionActivations AttentionShard::allocate(Arena& arena, int rows, bool batch_invariant) const {
  if (const auto* mla = std::get_if<MlaShard>(&kind)) return {.mla = mla->allocate(arena, rows, batch_invariant)};
  return {.gqa = std::get<GqaShard>(kind).allocate(arena, rows, batch_invariant)};
}

CacheLayerSpec AttentionShard::cache_layer(int place, CacheFormat format) const {
  const auto* gqa = std::get_if<GqaShard>(&kind);
  CacheLayerSpec spec{.heads = gqa != nullptr ? gqa->groups.kv_heads() : 1};
  spec.row_bytes = static_cast<int>(layer_bytes_per_token(format) / spec.heads);
  if (const int reach = layout.layers()[place].mask.reach(); reach != kNoWindow) spec.window = reach;
  return spec;
}

Range AttentionShard::heads() const {
  return std::visit([](const auto& shard) { return shard.heads; }, kind);
}

int AttentionShard::kv_width() const {
  return std::visit([](const auto& shard) { return shard.kv_width(); }, kind);
}

int64_t AttentionShard::layer_bytes_per_token(CacheFormat format) const {
  return std::visit([&](const auto& shard) { return shard.layer_bytes_per_token(format); }, kind);
}

int AttentionShard::value_width() const {
  return std::visit([](const auto& shard) { return shard.value_width(); }, kind);
}

int64_t AttentionShard::flops_per_key() const {
  return std::visit([](const auto& shard) { return shard.flops_per_key(); }, kind);
}

std::vector<GpuLimit> AttentionShard::gpu_limits() const {
  return std::visit([](const auto& shard) { return shard.gpu_limits(); }, kind);
}

Attention::Attention(const AttentionShard& shard, const Weights& weights, int layer, const Rope& rope, double scale,
                     float epsilon)
    : kind_(make_layer(shard, weights,
                       {.layer = layer, .rope = rope, .scale = static_cast<float>(scale), .epsilon = epsilon})),
      place_(shard.layout.place_of(layer)) {}

void Attention::forward(Operations& ops, const CacheView& cache, const Blocks& blocks, Activation<const Bf16> in,
                        const AttentionActivations& a, Matrix<Bf16> out) const {
  const Blocks own = blocks.under_table(cache.places[place_].table);
  if (const auto* mla = std::get_if<Mla>(&kind_)) mla->forward(ops, cache.layer(place_), own, in, a.mla, out);
  if (const auto* gqa = std::get_if<Gqa>(&kind_)) gqa->forward(ops, cache.layer(place_), own, in, a.gqa, out);
}

void Attention::write_context(Operations& ops, const CacheView& cache, const Rows& rows, Activation<const Bf16> in,
                              Matrix<Bf16> scratch) const {
  std::visit([&](const auto& layer) { layer.write_context(ops, cache.memory, rows, in, scratch); }, kind_);
}

Rope upload_rope(const RopeConfig& config, Arena& arena, Device& device) {
  if (config.frequencies.empty()) return {};
  std::vector<double> turns = config.frequencies;
  for (double& frequency : turns) frequency /= 2 * std::numbers::pi;
  const auto pairs = static_cast<int>(turns.size());
  const Matrix<double> resident = arena.matrix<double>(1, pairs);
  device.copy(resident, {turns.data(), 1, pairs});
  device.wait();
  return {resident.data, pairs, static_cast<float>(config.amplitude), config.interleaved};
}

}  // namespace dspark
