#pragma once

#include <span>

#include "kernels/matrix.h"
#include "kernels/weight.h"

// The CPU's GEMMs, summed in fp32, with the widest vectors that it has. The order of a sum depends on the CPU and the
// inputs' width alone, so they are all batch invariant.
namespace dspark::cpu {

/// `multiply` takes the outputs in blocks of this many.
inline constexpr int kGemmOutputs = 16;

/// The width of an input row, once it is interleaved for `weight`.
int interleaved_width(const Weight& weight);
/// Puts a row's values in the form in which `multiply` reads them. `out` must be zero. For bf16 weights, the values
/// must be bf16's too.
void interleave(std::span<const float> values, WeightFormat format, float* out);
/// out = in weight^T, for the outputs from `first` on of the first group. `in` is interleaved.
void multiply(Matrix<const float> in, const Weight& weight, int first, Matrix<float> out);
void multiply(Matrix<const float> in, const Weight& weight, int first, Matrix<Bf16> out);

/// out += a b
void add_product(Matrix<const float> a, Matrix<const float> b, Matrix<float> out);
/// out += a b^T
void add_product_transposed(Matrix<const float> a, Matrix<const float> b, Matrix<float> out);

}  // namespace dspark::cpu
