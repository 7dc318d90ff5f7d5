#include "tests/reference/quantisation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace dspark::reference {
namespace {

constexpr std::array kE2m1{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};

/// An index into ascending magnitudes that begin with 0.
int nearest(std::span<const double> magnitudes, double magnitude) {
  const auto above = static_cast<int>(std::ranges::upper_bound(magnitudes, magnitude) - magnitudes.begin());
  const int below = above - 1;
  if (above == std::ssize(magnitudes)) return below;
  const double middle = (magnitudes[below] + magnitudes[above]) / 2;
  if (magnitude == middle) return below % 2 == 0 ? below : above;
  return magnitude < middle ? below : above;
}

double fp32(double value) { return static_cast<float>(value); }

/// Replaces each value by `rule(value, the largest magnitude in its block)`.
template <class Rule>
Matrix by_blocks(Matrix x, int height, int width, const Rule& rule) {
  for (int top = 0; top < x.rows(); top += height) {
    for (int left = 0; left < x.columns(); left += width) {
      const auto for_each = [&](const auto& visit) {
        for (int row = top; row < std::min(top + height, x.rows()); ++row) {
          std::ranges::for_each(x[row].subspan(left, std::min(width, x.columns() - left)), visit);
        }
      };
      double amax = 0;
      for_each([&](double value) { amax = std::max(amax, std::abs(value)); });
      for_each([&](double& value) { value = rule(value, amax); });
    }
  }
  return x;
}

}  // namespace

double e4m3_value(int code) {
  const int exponent = code / 8 % 16;
  const int fraction = code % 8;
  if (exponent == 15 && fraction == 7) return NAN;
  const double magnitude =
      exponent == 0 ? std::ldexp(fraction / 8.0, -6) : std::ldexp(1 + fraction / 8.0, exponent - 7);
  return code < 128 ? magnitude : -magnitude;
}

double e2m1_value(int code) { return code < 8 ? kE2m1.at(code) : -kE2m1.at(code - 8); }

int e4m3_code(double value) {
  static const std::vector<double> magnitudes = [] {
    std::vector<double> all(127);
    for (int code = 0; code < 127; ++code) all[code] = e4m3_value(code);
    return all;
  }();
  return (std::signbit(value) ? 128 : 0) + nearest(magnitudes, std::abs(value));
}

int e2m1_code(double value) { return (std::signbit(value) ? 8 : 0) + nearest(kE2m1, std::abs(value)); }

Matrix as_fp32(Matrix x) {
  for (double& value : x.values()) value = fp32(value);
  return x;
}

Matrix as_bf16(Matrix x) {
  for (double& value : x.values()) {
    const int unit = std::max(std::ilogb(value), -126) - 7;
    value = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  }
  return x;
}

Matrix as_fp8_tiles(Matrix x) {
  return by_blocks(std::move(x), 128, 128, [](double value, double amax) {
    const double scale = amax > 0 ? fp32(amax / 448) : 1;
    return e4m3_value(e4m3_code(fp32(value / scale))) * scale;
  });
}

Matrix as_fp8_runs(Matrix x) {
  return by_blocks(std::move(x), 1, 128, [](double value, double amax) {
    const double scale = fp32(std::max(amax, 1e-10) / 448);
    return e4m3_value(e4m3_code(fp32(value * fp32(1 / scale)))) * scale;
  });
}

Matrix as_fp8_cached(Matrix x) {
  return by_blocks(std::move(x), 1, 128, [](double value, double amax) {
    const double scale = std::max(fp32(amax / 448), 0x1p-126);
    return e4m3_value(e4m3_code(fp32(value / scale))) * scale;
  });
}

Matrix as_mxfp4(Matrix x) {
  return by_blocks(std::move(x), 1, 32, [](double value, double amax) {
    if (amax == 0) return 0.0;
    int exponent = std::ilogb(amax);
    if (std::ldexp(amax, -exponent) >= 1.75) ++exponent;
    const double scale = std::ldexp(1, std::clamp(exponent - 2, -127, 127));
    return e2m1_value(e2m1_code(value / scale)) * scale;
  });
}

}  // namespace dspark::reference
