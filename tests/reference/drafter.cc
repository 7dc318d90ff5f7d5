#include "tests/reference/drafter.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/reference/attention.h"

namespace dspark::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace

Drafter::Drafter(const std::filesystem::path& drafter, const std::filesystem::path& target, const Precision& precision,
                 std::optional<int> window)
    : config_(JsonValue::read(drafter / "config.json"), window), weights_(config_, drafter, target, precision) {}

Matrix Drafter::project_context(const Matrix& taps) const {
  const int width = config_.tap_width();
  const bool norms_taps = config_["fc_norm"].boolean_or(false);
  Matrix joined(taps.rows(), 0);
  for (int j = 0; j < config_.taps(); ++j) {
    const Matrix tap = taps.take_columns(j * width, width);
    joined = side_by_side(joined, norms_taps ? weights_.norm(tap, fmt::format("fc_norm.{}", j)) : tap);
  }
  return weights_.norm(weights_.project(joined, "context_proj"), "context_norm");
}

Matrix Drafter::mlp(const std::string& prefix, const Matrix& x) const {
  const Matrix gate = weights_.project_normed(x, prefix + "gate_proj");
  Matrix up = weights_.project_normed(x, prefix + "up_proj");
  std::ranges::transform(gate.values(), up.values(), up.values().begin(),
                         [](double g, double u) { return g * sigmoid(g) * u; });
  return weights_.project(up, prefix + "down_proj");
}

Matrix Drafter::run_block(const Matrix& taps, std::span<const int32_t> tokens, std::span<const int> positions) const {
  const Matrix context = project_context(taps);
  Matrix x(0, config_.size("hidden_size"));
  for (const int32_t token : tokens) x = stacked(x, weights_["embed_tokens"].take_rows(token, 1));
  // A norm reads the sum before the residual is stored.
  const auto add = [&](Matrix update) { x = update += weights_.precision().stored(x); };
  for (int l = 0; l < config_.size("num_hidden_layers"); ++l) {
    const std::string layer = fmt::format("layers.{}.", l);
    add(attention(config_, weights_, l, context, weights_.norm(x, layer + "input_layernorm"), positions));
    add(mlp(layer + "mlp.", weights_.norm(x, layer + "post_attention_layernorm")));
  }
  return weights_.norm(x, "final_norm");
}

Matrix Drafter::logits(const Matrix& hidden, int32_t previous) const {
  Matrix by_id = weights_.project_normed(hidden, "lm_head");
  if (config_.markov_rank() > 0) {
    const Matrix embedding = weights_["markov_head.markov_w1"].take_rows(previous, 1);
    by_id += linear(weights_.precision().of_markov_head().input(embedding), weights_["markov_head.markov_w2"]);
  }
  const double scale = config_["logit_scale"].number_or(1, 0, HUGE_VAL);
  Matrix by_token(1, config_.size("vocab_size"));
  std::ranges::fill(by_token[0], -HUGE_VAL);
  for (int id = 0; id < by_id.columns(); ++id) by_token[0][weights_.token_of(id)] = scale * by_id[0][id];
  return by_token;
}

double Drafter::confidence(const Matrix& hidden, int32_t previous) const {
  const Matrix features = config_.confidence_reads_markov()
                              ? side_by_side(hidden, weights_["markov_head.markov_w1"].take_rows(previous, 1))
                              : hidden;
  return sigmoid(weights_.biased(linear(features, weights_["confidence_head.proj"]), "confidence_head.proj")[0][0]);
}

Draft Drafter::draft(const Matrix& taps, int32_t anchor, int count, std::span<const int32_t> chosen) const {
  const int unused_rows = config_.samples_from_anchor() ? 0 : 1;
  std::vector<int32_t> block(unused_rows + count, config_.size("mask_token_id"));
  block.at(0) = anchor;
  std::vector<int> positions(block.size());
  std::iota(positions.begin(), positions.end(), taps.rows());

  const Precision& precision = weights_.precision();
  Draft draft{.logits = Matrix(0, config_.size("vocab_size")),
              .hidden = run_block(taps, block, positions).take_rows(unused_rows, count)};
  for (int k = 0; k < count; ++k) {
    const int32_t previous = k == 0 ? anchor : draft.tokens.back();
    const Matrix hidden = draft.hidden.take_rows(k, 1);
    const Matrix row = logits(hidden, previous);
    const auto best = static_cast<int32_t>(std::ranges::max_element(row[0]) - row[0].begin());
    draft.tokens.push_back(chosen.empty() ? best : chosen[k]);
    draft.logits = stacked(draft.logits, row);
    if (config_.has_confidence_head()) draft.confidence.push_back(confidence(precision.stored(hidden), previous));
  }
  draft.hidden = precision.stored(draft.hidden);
  return draft;
}

}  // namespace dspark::reference
