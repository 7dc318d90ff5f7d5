#pragma once

#include <cstdint>

#include "tests/reference/matrix.h"

namespace dspark::reference {

/// A small float's value, from its definition. NaN for E4M3's two such codes.
double e4m3_value(int code);
double e2m1_value(int code);
/// The code nearest to a finite value, found by search; of two, the even one.
int e4m3_code(double value);
int e2m1_code(double value);

// Each of these returns the values that the result stands for. Where a rule computes in fp32, they round as it does.

Matrix as_fp32(Matrix x);
Matrix as_bf16(Matrix x);
/// Weights: a scale of amax / 448 for each tile of 128 x 128.
Matrix as_fp8_tiles(Matrix x);
/// Activations: a scale of amax / 448 for each row's runs of 128, applied as its reciprocal.
Matrix as_fp8_runs(Matrix x);
/// Cached values: the same runs, divided by a scale that has a far lower floor.
Matrix as_fp8_cached(Matrix x);
/// A power of two for each row's blocks of 32.
Matrix as_mxfp4(Matrix x);

}  // namespace dspark::reference
