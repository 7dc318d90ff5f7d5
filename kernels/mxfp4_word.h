#pragma once

#include <cstdint>

// How a word of a resident MXFP4 row holds its eight quantised values. Each half has the four nibbles that
// quant_place() gives it, with their bits spread so that a GPU reaches a bf16's fields in few instructions: see
// unpack_mxfp4().
namespace dspark {

/// Where in its half a nibble keeps its fraction (`bit` 0), exponent (1 and 2) and sign (3).
constexpr int mxfp4_bit_place(int nibble, int bit) {
  if (nibble < 3) return (bit < 3 ? 6 + bit : 15) - 3 * nibble;
  return bit < 2 ? 13 + bit : 8 + bit;
}

constexpr uint32_t spread_mxfp4(uint32_t nibbles) {
  uint32_t word = 0;
  for (int i = 0; i < 16; ++i) word |= (nibbles >> i & 0x00010001) << mxfp4_bit_place(i / 4, i % 4);
  return word;
}

}  // namespace dspark
