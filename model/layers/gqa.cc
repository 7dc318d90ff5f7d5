#include "model/layers/gqa.h"

#include "kernels/ops/elementwise.h"
#include "kernels/ops/linear.h"
#include "kernels/ops/norm_rope_and_cache.h"

namespace dspark {

GqaShard::GqaShard(const GqaShape& sizes, Shard shard, WeightFormat weights)
    : shape(sizes),
      heads(shard.heads(shape.heads)),
      groups{heads.size(), shape.heads / shape.kv_heads, heads.begin % (shape.heads / shape.kv_heads)},
      format(weights),
      head_dim(padded(shape.head_dim)),
      value_padding(padding_before(heads.begin * head_dim, weights)) {}

void GqaShard::add_weights(std::span<const LayerTable> layers) const {
  check_unpadded("head_dim", shape.head_dim, format);
  const Axis queries = sections({shape.head_dim}, shape.heads, heads);
  const Axis keys =
      sections({shape.head_dim}, shape.kv_heads, Range{0, groups.kv_heads()}.moved(heads.begin / groups.group));
  const std::array<std::pair<const char*, Axis>, 3> projections{
      {{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}}};
  Axis values = queries;
  values.padding = value_padding;

  WeightSpec qkv{.name = "qkv_proj", .groups = static_cast<int>(layers.size()), .format = format};
  std::array<WeightSpec, 3> biases{{{"q_bias"}, {"k_bias"}, {"v_bias"}}};
  std::array<WeightSpec, 2> norms{{{"q_norm"}, {"k_norm"}}};
  for (const LayerTable& layer : layers) {
    for (size_t i = 0; i < projections.size(); ++i) {
      const auto& [module, outputs] = projections[i];
      qkv.slices.push_back({layer.weight(module), outputs, whole(layer.hidden)});
      biases[i].slices.push_back(vector_slice(layer.bias(module), outputs));
    }
    for (WeightSpec& norm : norms) {
      norm.slices.push_back(vector_slice(layer.weight(std::string("self_attn.") + norm.name), shape.head_dim));
    }
    layer.add("o_proj", {{layer.weight("self_attn.o_proj"), whole(layer.hidden), values}}, format);
    if (shape.output_bias) layer.add("o_bias", {vector_slice(layer.bias("self_attn.o_proj"), layer.hidden)});
  }
  WeightTable& table = layers.front().table;
  table.push_back(qkv);
  if (shape.qkv_bias) table.insert(table.end(), biases.begin(), biases.end());
  if (shape.qk_norm) table.insert(table.end(), norms.begin(), norms.end());
}

GqaActivations GqaShard::allocate(Arena& arena, int rows, bool batch_invariant) const {
  const int parts = batch_invariant ? fixed_gqa_parts(groups.kv_heads()) : 0;
  return {
      .qkv = arena.matrix<Bf16>(rows, value_width() + kv_width()),
      .values = arena.matrix<Bf16>(rows, value_padding + value_width()),
      .attention_parts = arena.array<std::byte>(attention_parts_bytes(int64_t{rows} * heads.size(), parts, head_dim))};
}

Gqa::Gqa(const GqaShard& shard, const Weights& weights, const AttentionSetup& setup)
    : shard_(shard),
      setup_(setup),
      to_qkv_(weights.linear("qkv_proj")),
      biases_{weights.matrix_if(shard.shape.qkv_bias, "q_bias"), weights.matrix_if(shard.shape.qkv_bias, "k_bias"),
              weights.matrix_if(shard.shape.qkv_bias, "v_bias")},
      norms_{weights.matrix_if(shard.shape.qk_norm, "q_norm"), weights.matrix_if(shard.shape.qk_norm, "k_norm")},
      output_(weights.linear("o_proj", setup.layer)),
      output_bias_(weights.matrix_if(shard.shape.output_bias && shard.heads.begin == 0, "o_bias", setup.layer)) {}

NormRopeAndCache Gqa::norm_rope_and_cache(int place) const {
  const auto norm = [&](Matrix<const Bf16> weights) {
    return Norm{weights.row(place), shard_.shape.head_dim, setup_.epsilon};
  };
  return {.rope = setup_.rope,
          .query = {biases_[0].row(place), norm(norms_[0])},
          .key = {biases_[1].row(place), norm(norms_[1])},
          .value = {biases_[2].row(place)}};
}

void Gqa::forward(Operations& ops, const CacheMemory& memory, const Blocks& blocks, Activation<const Bf16> in,
                  const GqaActivations& a, Matrix<Bf16> out) const {
  NormRopeAndCache prepare = norm_rope_and_cache(setup_.place);
  prepare.rows = blocks.rows;
  prepare.qkv = a.qkv;
  prepare.heads = shard_.heads.size();
  prepare.cache = shard_.cache(memory);

  ops.run(Linear{in, to_qkv_.only(setup_.place), a.qkv});
  ops.run(prepare);
  ops.run(GqaAttention{.queries = a.qkv.columns({0, shard_.value_width()}),
                       .heads = shard_.groups,
                       .cache = prepare.cache,
                       .sequences = blocks.sequences,
                       .rows = blocks.queries,
                       .is_prefill = blocks.is_prefill,
                       .scale = setup_.scale,
                       .mask = setup_.mask,
                       .out = a.values.columns({shard_.value_padding, a.values.cols}),
                       .fixed_parts = a.attention_parts,
                       .upcoming = output_.quants()});
  ops.run(Linear{a.values, output_, out});
  if (output_bias_) ops.run(Add{{out, {output_bias_.data, out.rows, out.cols, 0}}});
}

void Gqa::write_context(Operations& ops, const CacheMemory& memory, const Rows& rows, Activation<const Bf16> in,
                        Matrix<Bf16> scratch) const {
  Weight to_kv = to_qkv_.rows({shard_.value_width(), to_qkv_.outputs});
  to_kv.name = "context_kv";
  NormRopeAndCache store = norm_rope_and_cache(0);
  store.rows = rows;
  store.qkv = scratch;
  store.cache = shard_.cache(memory);

  ops.run(Linear{in, to_kv, scratch});
  ops.run(store);
}

}  // namespace dspark
