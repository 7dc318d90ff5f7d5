#pragma once

#include <cstdint>
#include <span>

#include "base/bf16.h"

// The loops that a compiler cannot vectorise well by itself, with the widest vectors that the CPU has.
namespace dspark::cpu {

/// Replaces each value x with e^x, to within 1 ulp. A NaN stays, and the largest result is e^88.
void exponentiate(std::span<float> values);

/// Reads the values as fast as memory gives them, and returns what depends on all.
uint32_t digest(std::span<const Bf16> values);

}  // namespace dspark::cpu
