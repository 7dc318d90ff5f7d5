#include "base/float_types.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace dspark {
namespace {

TEST(Bf16, RoundsTiesToEven) {
  EXPECT_EQ(to_float(to_bf16(257)), 256);
  EXPECT_EQ(to_float(to_bf16(259)), 260);
  EXPECT_EQ(to_float(to_bf16(257.01F)), 258);
  EXPECT_TRUE(std::isinf(to_float(to_bf16(std::numeric_limits<float>::max()))));
}

TEST(Bf16, KeepsANanWhosePayloadIsAllInTheLowHalf) {
  EXPECT_TRUE(std::isnan(to_float(to_bf16(std::bit_cast<float>(0x7F800001U)))));
}

TEST(FloatTypes, ConvertsEveryHalfAsItsDefinitionSays) {
  for (int code = 0; code < 1 << 16; ++code) {
    const int exponent = (code >> 10) & 31;
    const int fraction = code & 1023;
    double expected = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    if (exponent == 31) expected = fraction == 0 ? INFINITY : NAN;
    if (code >= 1 << 15) expected = -expected;

    const auto half = static_cast<uint16_t>(code);
    Bf16 converted{};
    convert_to_bf16(std::as_bytes(std::span(&half, 1)).data(), FloatType::kF16, {&converted, 1});
    ASSERT_EQ(converted.bits, to_bf16(static_cast<float>(expected)).bits) << code;
  }
}

}  // namespace
}  // namespace dspark
