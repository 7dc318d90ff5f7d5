#include "tests/reference/rope.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

namespace dspark::reference {

Rope::Rope(const Config& config) : interleaved_(config.is_mla() && config["rope_interleave"].boolean_or(true)) {
  const JsonValue rope = config["rope_scaling"].or_else(config["rope_parameters"]);
  const auto setting = [&](const char* key, double fallback) { return rope[key].number_or(fallback, 0, HUGE_VAL); };
  const std::string type = rope["rope_type"].or_else(rope["type"]).text_or("default");
  const double theta = rope["rope_theta"].or_else(config["rope_theta"]).number(0, HUGE_VAL);
  const double d = config.is_mla() ? config.size("qk_rope_head_dim") : config.head_dim();

  // With s = 1 the ramp has no effect and m is 1, which leaves the plain rotation.
  const double s = type == "default" ? 1 : setting("factor", 1);
  const double l0 = setting("original_max_position_embeddings", 1);
  const auto c = [&](double b) { return d * std::log(l0 / (2 * std::numbers::pi * b)) / (2 * std::log(theta)); };
  const auto m = [&](double a) { return s > 1 ? 1 + 0.1 * a * std::log(s) : 1; };

  const bool truncate = rope["truncate"].boolean_or(true);
  const double fast = c(setting("beta_fast", 32));
  const double slow = c(setting("beta_slow", 1));
  const double lo = std::max(truncate ? std::floor(fast) : fast, 0.0);
  const double hi = std::min(truncate ? std::ceil(slow) : slow, d - 1);
  const double a = setting("low_freq_factor", 0);
  const double b = setting("high_freq_factor", 0);
  for (int i = 0; 2 * i < d; ++i) {
    const double f = std::pow(theta, -2 * i / d);
    const double t =
        type == "llama3" ? (b - l0 * f / (2 * std::numbers::pi)) / (b - a) : (i - lo) / (hi == lo ? 0.001 : hi - lo);
    frequencies_.push_back(f * std::lerp(1.0, 1 / s, std::clamp(t, 0.0, 1.0)));
  }

  const double all_dim = setting("mscale_all_dim", 0);
  if (config.is_mla()) {
    if (type == "yarn") amplitude_ = setting("attn_factor", 1) * m(setting("mscale", 1)) / m(all_dim);
    softmax_scale_ = std::pow(m(all_dim), 2) / std::sqrt(config.size("qk_nope_head_dim") + d);
  } else {
    const double mscale = setting("mscale", 0);
    if (type == "yarn") amplitude_ = setting("attention_factor", mscale * all_dim != 0 ? m(mscale) / m(all_dim) : m(1));
    softmax_scale_ = 1 / std::sqrt(d);
  }
}

Matrix Rope::operator()(const Matrix& x, std::span<const int> positions) const {
  Matrix turned(x.rows(), x.columns());
  const size_t pairs = frequencies_.size();
  for (int row = 0; row < x.rows(); ++row) {
    for (size_t i = 0; i < pairs; ++i) {
      const size_t real = interleaved_ ? 2 * i : i;
      const size_t imaginary = interleaved_ ? 2 * i + 1 : i + pairs;
      const std::complex<double> pair =
          std::complex(x[row][real], x[row][imaginary]) * std::polar(amplitude_, positions[row] * frequencies_[i]);
      turned[row][real] = pair.real();
      turned[row][imaginary] = pair.imag();
    }
  }
  return turned;
}

}  // namespace dspark::reference
