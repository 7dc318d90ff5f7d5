#pragma once

#include <algorithm>
#include <complex>
#include <numbers>
#include <span>

#include "kernels/cpu/scratch.h"
#include "kernels/rope.h"

namespace dspark::cpu {

/// RoPE at one position.
class Rotor {
 public:
  Rotor(const Rope& rope, int position) : rope_(rope), factors_(rope.pairs) {
    for (int pair = 0; pair < rope.pairs; ++pair) {
      factors_[pair] = std::polar<double>(rope.amplitude, 2 * std::numbers::pi * rope.turns[pair] * position);
    }
  }

  /// Channels past the pairs are padding, and become zero.
  void rotate(std::span<float> values) const {
    if (rope_.turns == nullptr) return;
    for (int pair = 0; pair < rope_.pairs; ++pair) {
      float& first = values[rope_.first(pair)];
      float& second = values[rope_.second(pair)];
      const std::complex<float> turned = std::complex(first, second) * factors_[pair];
      first = turned.real();
      second = turned.imag();
    }
    std::ranges::fill(values.subspan(2 * rope_.pairs), 0.0F);
  }

 private:
  Rope rope_;
  Scratch<std::complex<float>> factors_;
};

}  // namespace dspark::cpu
