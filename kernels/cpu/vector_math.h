#pragma once

#include <cstdint>
#include <span>

#include "base/bf16.h"
#include "kernels/candidate.h"

// The hot loops over single values, with the widest vectors that the CPU has.
namespace dspark::cpu {

void widen(const Bf16* values, int count, float* out);
void write_rounded(std::span<const float> values, Bf16* out);

/// The greatest of `best` and the candidates of consecutive tokens.
Candidate best_of(std::span<const float> scores, int32_t first_token, Candidate best = 0);

/// Replaces each value x with e^x, to within 1 ulp. A NaN stays, and the largest result is e^88.
void exponentiate(std::span<float> values);

/// Reads the values as fast as memory gives them, and returns what depends on all.
uint32_t digest(std::span<const Bf16> values);

}  // namespace dspark::cpu
