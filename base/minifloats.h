#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>

namespace dspark {

/// FP8 as NVIDIA has it: a sign, 4 bits of exponent and 3 of fraction, no infinities, and one NaN of each sign.
struct E4m3 {
  static constexpr float kMax = 448;

  uint8_t bits;

  friend bool operator==(E4m3, E4m3) = default;
};

/// MXFP4's values, in the low nibble: a sign, and an index into 0, 0.5, 1, 1.5, 2, 3, 4, 6.
struct E2m1 {
  static constexpr float kMax = 6;

  uint8_t bits;
};

namespace minifloat {

constexpr float power_of_two(int exponent) { return std::bit_cast<float>((exponent + 127) << 23); }

/// The value of a code without its sign.
template <int kFractionBits, int kBias>
constexpr float magnitude(uint32_t code) {
  if (code >> kFractionBits == 0) return static_cast<float>(code) * power_of_two(1 - kBias - kFractionBits);
  return std::bit_cast<float>((code << (23 - kFractionBits)) + ((127 - kBias) << 23));
}

constexpr int32_t magnitude_bits(float value) { return std::bit_cast<int32_t>(value) & 0x7FFFFFFF; }

/// The code nearest to a value, without its sign, and no larger than `most`; of two, the even one. With no branch and
/// no comparison of floats, loops over it are vectorised.
template <int kFractionBits, int kBias>
constexpr uint32_t nearest(float value, float most) {
  const int32_t excess = magnitude_bits(value) - magnitude_bits(most);
  const int32_t bits = magnitude_bits(most) + (excess & excess >> 31);  // the lesser
  // Beside the anchor, floats are as far apart as the format's values are around this one, so the addition rounds.
  constexpr int kDropped = 23 - kFractionBits;
  constexpr int kLeastExponent = 128 - kBias;
  const int exponent = std::max(bits >> 23, +kLeastExponent);
  const int32_t anchor = (exponent + kDropped) << 23;
  const int32_t steps = std::bit_cast<int32_t>(std::bit_cast<float>(bits) + std::bit_cast<float>(anchor)) - anchor;
  return ((exponent - kLeastExponent) << kFractionBits) + steps;
}

constexpr uint32_t sign(float value) { return std::bit_cast<uint32_t>(value) >> 31; }
constexpr float absolute(float value) { return std::bit_cast<float>(magnitude_bits(value)); }

}  // namespace minifloat

constexpr float to_float(E4m3 value) {
  const uint32_t code = value.bits & 0x7F;
  const float magnitude = code == 0x7F ? std::numeric_limits<float>::quiet_NaN() : minifloat::magnitude<3, 7>(code);
  return (value.bits & 0x80) != 0 ? -magnitude : magnitude;
}

/// Rounds to nearest, ties to even, and saturates. A NaN stays one.
constexpr E4m3 to_e4m3(float value) {
  // A NaN saturates first, and its code is the next after the largest.
  const uint32_t is_nan = minifloat::magnitude_bits(value) > 0x7F800000 ? 1 : 0;
  return {static_cast<uint8_t>(minifloat::sign(value) << 7 | minifloat::nearest<3, 7>(value, E4m3::kMax) | is_nan)};
}

constexpr float to_float(E2m1 value) {
  const float magnitude = minifloat::magnitude<1, 1>(value.bits & 7);
  return (value.bits & 8) != 0 ? -magnitude : magnitude;
}

/// Rounds a finite value to nearest, ties to even, and saturates.
constexpr E2m1 to_e2m1(float value) {
  return {static_cast<uint8_t>(minifloat::sign(value) << 3 | minifloat::nearest<1, 1>(value, E2m1::kMax))};
}

/// Every code's value, by its bits. On a CPU, looking one up is faster than converting it.
template <class Code, size_t kCodes>
inline constexpr std::array<float, kCodes> kCodeValues = [] {
  std::array<float, kCodes> values{};
  for (size_t code = 0; code < kCodes; ++code) values[code] = to_float(Code{static_cast<uint8_t>(code)});
  return values;
}();

inline constexpr const auto& kE4m3Values = kCodeValues<E4m3, 256>;
inline constexpr const auto& kE2m1Values = kCodeValues<E2m1, 16>;

}  // namespace dspark
