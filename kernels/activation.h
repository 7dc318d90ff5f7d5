#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "base/minifloats.h"
#include "kernels/matrix.h"
#include "kernels/weight.h"

namespace dspark {

/// The scale of a run of activations with this largest magnitude. Its quantised values are its values times 1 / scale.
constexpr float activation_scale(float largest) { return std::max(largest, 1e-10F) / E4m3::kMax; }

/// Rows of FP8 values, padded with zeros to whole runs, with a scale for each run.
struct Fp8Rows {
  Matrix<E4m3> quants;
  /// [runs, rows]. cuBLASLt wants it dense, with the rows rounded up to a multiple of 4.
  Matrix<float> scales;

  /// For `rows` rows of `cols` values, in memory that may have room for more.
  static constexpr Fp8Rows at(E4m3* quant_memory, float* scale_memory, int rows, int cols) {
    const int runs = ceil_div(cols, kScaleRun);
    return {{quant_memory, rows, runs * kScaleRun}, {scale_memory, runs, round_up(rows, 4)}};
  }

  constexpr float& scale(int row, int run) const { return scales.row(run)[row]; }
  constexpr explicit operator bool() const { return quants.data != nullptr; }
};

/// What a GEMM reads: bf16 rows, their FP8 form, or both. A producer writes each form that is there, and a GEMM
/// with FP8 weights takes the FP8 one as it is.
template <class T>
struct Activation : Matrix<T> {
  Fp8Rows fp8;

  Activation() = default;
  // NOLINTBEGIN(google-explicit-constructor): a plain matrix is an activation, and as T* becomes const T*
  template <class U>
    requires std::convertible_to<U*, T*>
  constexpr Activation(Matrix<U> values, Fp8Rows quantised = {}) : Matrix<T>(values), fp8(quantised) {}
  template <class U>
    requires std::convertible_to<U*, T*>
  constexpr Activation(const Activation<U>& other) : Activation(Matrix<U>(other), other.fp8) {}
  // NOLINTEND(google-explicit-constructor)

  /// A piece of the same contents.
  constexpr Activation piece(Range range) const {
    Activation part(*this);
    part.rows = range.size();
    if (this->data != nullptr) part.data = this->row(range.begin);
    if (fp8) part.fp8 = {fp8.quants.row_range(range), fp8.scales.columns(range)};
    return part;
  }

  /// The same memory, laid out anew for fewer rows.
  constexpr Activation resized(int count) const {
    return {this->first_rows(count), Fp8Rows::at(fp8.quants.data, fp8.scales.data, count, this->cols)};
  }
};

/// The quantiser that a GEMM with FP8 weights applies to a bf16 input, as a step of its own.
struct Quantise {
  Matrix<const Bf16> in;
  Fp8Rows out;
};

}  // namespace dspark
