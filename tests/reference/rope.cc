#include "tests/reference/rope.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

namespace dspark::reference {

Rope::Rope(const JsonValue& config) : interleaved_(config["rope_interleave"].boolean_or(true)) {
  const JsonValue rope = config["rope_parameters"];
  const auto setting = [&](const char* key, double fallback) { return rope[key].number_or(fallback, 0, HUGE_VAL); };
  const double dn = config["qk_nope_head_dim"].number(0, HUGE_VAL);
  const double dr = config["qk_rope_head_dim"].number(0, HUGE_VAL);
  const double theta = rope["rope_theta"].number(0, HUGE_VAL);

  // With s = 1 the ramp has no effect and m is 1, which leaves the plain rotation.
  const bool yarn = rope["rope_type"].text() == "yarn";
  const double s = yarn ? setting("factor", 1) : 1;
  const double l0 = setting("original_max_position_embeddings", 1);
  const auto c = [&](double b) { return dr * std::log(l0 / (2 * std::numbers::pi * b)) / (2 * std::log(theta)); };
  const auto m = [&](double a) { return s > 1 ? 1 + 0.1 * a * std::log(s) : 1; };

  const double lo = std::max(std::floor(c(setting("beta_fast", 32))), 0.0);
  const double hi = std::min(std::ceil(c(setting("beta_slow", 1))), dr - 1);
  for (int i = 0; 2 * i < dr; ++i) {
    const double t = std::clamp((i - lo) / (hi == lo ? 0.001 : hi - lo), 0.0, 1.0);
    frequencies_.push_back(std::lerp(1.0, 1 / s, t) / std::pow(theta, 2 * i / dr));
  }
  if (yarn) amplitude_ = setting("attn_factor", 1) * m(setting("mscale", 1)) / m(setting("mscale_all_dim", 0));
  softmax_scale_ = std::pow(m(setting("mscale_all_dim", 0)), 2) / std::sqrt(dn + dr);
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
