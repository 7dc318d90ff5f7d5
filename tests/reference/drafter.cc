#include "tests/reference/drafter.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/checkpoint.h"

namespace dspark::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// One head. The queries belong to the last keys, so a causal one sees the keys up to its own.
Matrix attend(const Matrix& queries, const Matrix& keys, const Matrix& values, double scale, bool causal) {
  const Matrix scores = linear(queries, keys);
  Matrix output(queries.rows(), values.columns());
  for (int j = 0; j < queries.rows(); ++j) {
    const std::span<const double> seen = scores[j].first(causal ? keys.rows() - queries.rows() + j + 1 : keys.rows());
    const double highest = std::ranges::max(seen);
    double total = 0;
    for (size_t t = 0; t < seen.size(); ++t) {
      const double share = std::exp(scale * (seen[t] - highest));
      total += share;
      for (int i = 0; i < values.columns(); ++i) output[j][i] += share * values[t][i];
    }
    for (double& value : output[j]) value /= total;
  }
  return output;
}

}  // namespace

Drafter::Drafter(const std::filesystem::path& drafter, const std::filesystem::path& target)
    : config_(JsonValue::read(drafter / "config.json")), rotate_(config_) {
  Checkpoint checkpoint(drafter);
  for (const std::string& name : checkpoint.names()) tensors_.emplace(name, checkpoint.tensor(name));
  tensors_.emplace("lm_head.weight", Checkpoint(target).tensor("language_model.lm_head.weight"));
}

Matrix Drafter::norm(Matrix x, const std::string& gain) const {
  const double epsilon = config_["rms_norm_eps"].number(0, 1);
  const std::span<const double> g = weight(gain)[0];
  for (int row = 0; row < x.rows(); ++row) {
    const double mean_square = std::inner_product(x[row].begin(), x[row].end(), x[row].begin(), 0.0) / x.columns();
    for (int i = 0; i < x.columns(); ++i) x[row][i] *= g[i] / std::sqrt(mean_square + epsilon);
  }
  return x;
}

Matrix Drafter::project_context(const Matrix& taps) const {
  const int width = size("target_hidden_size");
  Matrix joined(taps.rows(), 0);
  for (int j = 0; j < size("num_target_layers"); ++j) {
    const Matrix tap = taps.take_columns(j * width, width);
    joined = side_by_side(joined, config_["fc_norm"].boolean_or(false) ? norm(tap, fmt::format("fc_norm.{}", j)) : tap);
  }
  return norm(linear(joined, weight("context_proj")), "context_norm");
}

Matrix Drafter::attention(const std::string& name, const Matrix& context, const Matrix& block,
                          std::span<const int> block_positions) const {
  const int rank = size("kv_lora_rank");
  const int dn = size("qk_nope_head_dim");
  const int dr = size("qk_rope_head_dim");
  const int dv = size("v_head_dim");
  const bool causal = config_["is_causal"].boolean_or(config_["dflash_config"]["causal"].boolean_or(false));
  std::vector<int> positions(context.rows());
  std::iota(positions.begin(), positions.end(), 0);
  positions.insert(positions.end(), block_positions.begin(), block_positions.end());

  const Matrix query_latents = norm(linear(block, weight(name + "q_a_proj")), name + "q_a_layernorm");
  const Matrix queries = linear(query_latents, weight(name + "q_b_proj"));
  const Matrix compressed = linear(stacked(context, block), weight(name + "kv_a_proj_with_mqa"));
  const Matrix latents = norm(compressed.take_columns(0, rank), name + "kv_a_layernorm");
  const Matrix expanded = linear(latents, weight(name + "kv_b_proj"));
  const Matrix shared_key = rotate_(compressed.take_columns(rank, dr), positions);

  Matrix heads(block.rows(), 0);
  for (int h = 0; h < size("num_attention_heads"); ++h) {
    const Matrix query = side_by_side(queries.take_columns(h * (dn + dr), dn),
                                      rotate_(queries.take_columns(h * (dn + dr) + dn, dr), block_positions));
    const Matrix key = side_by_side(expanded.take_columns(h * (dn + dv), dn), shared_key);
    const Matrix value = expanded.take_columns(h * (dn + dv) + dn, dv);
    heads = side_by_side(heads, attend(query, key, value, rotate_.softmax_scale(), causal));
  }
  return linear(heads, weight(name + "o_proj"));
}

Matrix Drafter::mlp(const std::string& name, const Matrix& x) const {
  const Matrix gate = linear(x, weight(name + "gate_proj"));
  Matrix up = linear(x, weight(name + "up_proj"));
  std::ranges::transform(gate.values(), up.values(), up.values().begin(),
                         [](double g, double u) { return g * sigmoid(g) * u; });
  return linear(up, weight(name + "down_proj"));
}

Matrix Drafter::run_block(const Matrix& taps, std::span<const int32_t> tokens, std::span<const int> positions) const {
  const Matrix context = project_context(taps);
  Matrix x(0, size("hidden_size"));
  for (const int32_t token : tokens) x = stacked(x, weight("embed_tokens").take_rows(token, 1));
  for (int l = 0; l < size("num_hidden_layers"); ++l) {
    const std::string layer = fmt::format("layers.{}.", l);
    x += attention(layer + "self_attn.", context, norm(x, layer + "input_layernorm"), positions);
    x += mlp(layer + "mlp.", norm(x, layer + "post_attention_layernorm"));
  }
  return norm(x, "final_norm");
}

double Drafter::confidence(const Matrix& hidden, int32_t previous) const {
  const bool reads_markov = config_["confidence_head_with_markov"].boolean() && size("markov_rank") > 0;
  const Matrix features =
      reads_markov ? side_by_side(hidden, weight("markov_head.markov_w1").take_rows(previous, 1)) : hidden;
  return sigmoid(linear(features, weight("confidence_head.proj"))[0][0] +
                 tensors_.at("confidence_head.proj.bias")[0][0]);
}

Draft Drafter::draft(const Matrix& taps, int32_t anchor, int count, std::span<const int32_t> chosen) const {
  const int unused_rows = config_["sample_from_anchor"].boolean_or(true) ? 0 : 1;
  std::vector<int32_t> block(unused_rows + count, size("mask_token_id"));
  block.at(0) = anchor;
  std::vector<int> positions(block.size());
  std::iota(positions.begin(), positions.end(), taps.rows());

  Draft draft{.logits = Matrix(0, size("vocab_size")),
              .hidden = run_block(taps, block, positions).take_rows(unused_rows, count)};
  const double scale = config_["logit_scale"].number_or(1, 0, HUGE_VAL);
  for (int k = 0; k < count; ++k) {
    const int32_t previous = k == 0 ? anchor : draft.tokens.back();
    const Matrix hidden = draft.hidden.take_rows(k, 1);
    Matrix logits = linear(hidden, weight("lm_head"));
    if (size("markov_rank") > 0) {
      logits += linear(weight("markov_head.markov_w1").take_rows(previous, 1), weight("markov_head.markov_w2"));
    }
    for (double& logit : logits[0]) logit *= scale;

    const auto best = static_cast<int32_t>(std::ranges::max_element(logits[0]) - logits[0].begin());
    draft.tokens.push_back(chosen.empty() ? best : chosen[k]);
    draft.logits = stacked(draft.logits, logits);
    if (config_["enable_confidence_head"].boolean()) draft.confidence.push_back(confidence(hidden, previous));
  }
  return draft;
}

}  // namespace dspark::reference
