#include "tests/reference/drafter.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/checkpoint/checkpoint.h"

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

Drafter::Drafter(const std::filesystem::path& drafter, const std::filesystem::path& target, const Precision& precision)
    : config_(JsonValue::read(drafter / "config.json")), precision_(precision), rotate_(config_) {
  Checkpoint checkpoint(drafter);
  for (const std::string& name : checkpoint.names()) tensors_.emplace(name, checkpoint.tensor(name));
  tensors_.emplace("lm_head.weight", Checkpoint(target).tensor("language_model.lm_head.weight"));
  quantise_weights();
}

void Drafter::quantise_weights() {
  const int dn = size("qk_nope_head_dim");
  const int dv = size("v_head_dim");
  for (int l = 0; l < size("num_hidden_layers"); ++l) {
    const std::string name = fmt::format("layers.{}.self_attn.", l);
    for (int h = 0; h < size("num_attention_heads"); ++h) {
      const Matrix head = weight(name + "kv_b_proj").take_rows(h * (dn + dv), dn + dv);
      tensors_[fmt::format("{}w_uk.{}.weight", name, h)] = precision_.weight(head.take_rows(0, dn).transposed());
      tensors_[fmt::format("{}w_uv.{}.weight", name, h)] = precision_.weight(head.take_rows(dn, dv));
    }
  }
  for (auto& [name, tensor] : tensors_) {
    if (name.find("_proj") != std::string::npos || name == "lm_head.weight") tensor = precision_.weight(tensor);
    if (name == "markov_head.markov_w2.weight") tensor = precision_.of_markov_head().weight(tensor);
  }
}

Matrix Drafter::project_normed(const Matrix& x, const std::string& name) const {
  return precision_.stored(linear(precision_.normed_input(x), weight(name)));
}

Matrix Drafter::project(const Matrix& x, const std::string& name) const {
  return precision_.stored(linear(precision_.input(x), weight(name)));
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
  return norm(project(joined, "context_proj"), "context_norm");
}

Matrix Drafter::attention(const std::string& name, const Matrix& context, const Matrix& block,
                          std::span<const int> block_positions) const {
  const int rank = size("kv_lora_rank");
  const int dn = size("qk_nope_head_dim");
  const int dr = size("qk_rope_head_dim");
  std::vector<int> positions(context.rows());
  std::iota(positions.begin(), positions.end(), 0);
  positions.insert(positions.end(), block_positions.begin(), block_positions.end());

  const Matrix query_latents = norm(project_normed(block, name + "q_a_proj"), name + "q_a_layernorm");
  const Matrix all_queries = project_normed(query_latents, name + "q_b_proj");
  const Matrix compressed = project_normed(stacked(context, block), name + "kv_a_proj_with_mqa");
  const Matrix latents = precision_.cached(norm(compressed.take_columns(0, rank), name + "kv_a_layernorm"));
  const Matrix shared_key = precision_.stored(rotate_(compressed.take_columns(rank, dr), positions));

  std::vector<Query> queries;
  for (int first = 0; first < all_queries.columns(); first += dn + dr) {
    queries.push_back({all_queries.take_columns(first, dn),
                       precision_.stored(rotate_(all_queries.take_columns(first + dn, dr), block_positions))});
  }
  return project_heads(name, precision_ == Precision{} ? expanded_heads(name, queries, latents, shared_key)
                                                       : absorbed_heads(name, queries, latents, shared_key));
}

Matrix Drafter::expanded_heads(const std::string& name, const std::vector<Query>& queries, const Matrix& latents,
                               const Matrix& shared_key) const {
  const int dn = size("qk_nope_head_dim");
  const int dv = size("v_head_dim");
  const Matrix expanded = linear(latents, weight(name + "kv_b_proj"));
  Matrix heads(queries[0].plain.rows(), 0);
  for (int h = 0; h < std::ssize(queries); ++h) {
    const Matrix query = side_by_side(queries[h].plain, queries[h].rotated);
    const Matrix key = side_by_side(expanded.take_columns(h * (dn + dv), dn), shared_key);
    const Matrix value = expanded.take_columns(h * (dn + dv) + dn, dv);
    heads = side_by_side(heads, attend(query, key, value, rotate_.softmax_scale(), causal()));
  }
  return heads;
}

Matrix Drafter::absorbed_heads(const std::string& name, const std::vector<Query>& queries, const Matrix& latents,
                               const Matrix& shared_key) const {
  const Matrix keys = side_by_side(latents, shared_key);
  Matrix heads(queries[0].plain.rows(), 0);
  for (int h = 0; h < std::ssize(queries); ++h) {
    const Matrix query = side_by_side(project(queries[h].plain, fmt::format("{}w_uk.{}", name, h)), queries[h].rotated);
    const Matrix attended = attend(query, keys, latents, rotate_.softmax_scale(), causal());
    heads = side_by_side(heads, project(attended, fmt::format("{}w_uv.{}", name, h)));
  }
  return heads;
}

// A rank quantises its own heads' part of a run without seeing the rest.
Matrix Drafter::project_heads(const std::string& name, const Matrix& heads) const {
  const auto first_column = [&](int rank) {
    return size("num_attention_heads") * rank / precision_.ranks * size("v_head_dim");
  };
  Matrix sum(heads.rows(), size("hidden_size"));
  for (int rank = 0; rank < precision_.ranks; ++rank) {
    const int begin = first_column(rank);
    const int end = first_column(rank + 1);
    const Matrix up_to_end = side_by_side(Matrix(heads.rows(), begin), heads.take_columns(begin, end - begin));
    sum += project(side_by_side(up_to_end, Matrix(heads.rows(), heads.columns() - end)), name + "o_proj");
  }
  return precision_.stored(sum);
}

Matrix Drafter::mlp(const std::string& name, const Matrix& x) const {
  const Matrix gate = project_normed(x, name + "gate_proj");
  Matrix up = project_normed(x, name + "up_proj");
  std::ranges::transform(gate.values(), up.values(), up.values().begin(),
                         [](double g, double u) { return g * sigmoid(g) * u; });
  return project(up, name + "down_proj");
}

Matrix Drafter::run_block(const Matrix& taps, std::span<const int32_t> tokens, std::span<const int> positions) const {
  const Matrix context = project_context(taps);
  Matrix x(0, size("hidden_size"));
  for (const int32_t token : tokens) x = stacked(x, weight("embed_tokens").take_rows(token, 1));
  // A norm reads the sum before the residual is stored.
  const auto add = [&](Matrix update) { x = update += precision_.stored(x); };
  for (int l = 0; l < size("num_hidden_layers"); ++l) {
    const std::string layer = fmt::format("layers.{}.", l);
    add(attention(layer + "self_attn.", context, norm(x, layer + "input_layernorm"), positions));
    add(mlp(layer + "mlp.", norm(x, layer + "post_attention_layernorm")));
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
    Matrix logits = project_normed(hidden, "lm_head");
    if (size("markov_rank") > 0) {
      const Matrix embedding = weight("markov_head.markov_w1").take_rows(previous, 1);
      logits += linear(precision_.of_markov_head().input(embedding), weight("markov_head.markov_w2"));
    }
    for (double& logit : logits[0]) logit *= scale;

    const auto best = static_cast<int32_t>(std::ranges::max_element(logits[0]) - logits[0].begin());
    draft.tokens.push_back(chosen.empty() ? best : chosen[k]);
    draft.logits = stacked(draft.logits, logits);
    if (config_["enable_confidence_head"].boolean())
      draft.confidence.push_back(confidence(precision_.stored(hidden), previous));
  }
  draft.hidden = precision_.stored(draft.hidden);
  return draft;
}

}  // namespace dspark::reference
