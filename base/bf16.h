#pragma once

#include <bit>
#include <cstdint>

namespace dspark {

/// The upper half of a float. Storage only: arithmetic is done in float.
struct Bf16 {
  uint16_t bits;

  friend bool operator==(Bf16, Bf16) = default;
};

constexpr float to_float(Bf16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

/// Rounds to nearest, ties to even.
constexpr Bf16 to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return {static_cast<uint16_t>(is_nan ? 0x7FFF : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)};
}

}  // namespace dspark
