#include "kernels/cpu/floats.h"

#include <cblas.h>

#include <algorithm>
#include <cmath>

namespace dspark::cpu {
namespace {

void add_gemm(Matrix<const float> a, Matrix<const float> b, CBLAS_TRANSPOSE b_form, Matrix<float> out) {
  cblas_sgemm(CblasRowMajor, CblasNoTrans, b_form, out.rows, out.cols, a.cols, 1, a.data, static_cast<int>(a.stride),
              b.data, static_cast<int>(b.stride), 1, out.data, static_cast<int>(out.stride));
}

}  // namespace

Floats::Floats(Matrix<const Bf16> source) : Floats(source.rows, source.cols) {
  for (int r = 0; r < source.rows; ++r) {
    std::transform(source.row(r), source.row(r) + source.cols, view_.row(r), [](Bf16 v) { return to_float(v); });
  }
}

void add_product_transposed(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) {
  add_gemm(a, b, CblasTrans, out);
}

void add_product(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) { add_gemm(a, b, CblasNoTrans, out); }

void add_panel_product(Matrix<const float> in, Matrix<const Bf16> weight, Matrix<float> out) {
  // A piece this wide is still in the core's cache when BLAS reads it.
  constexpr int kDepth = 384;
  for (int k = 0; k < weight.cols; k += kDepth) {
    const Range piece{k, std::min(k + kDepth, weight.cols)};
    add_product_transposed(in.columns(piece), Floats(weight.columns(piece)).view(), out);
  }
}

void write_rounded(std::span<const float> values, Bf16* out) {
  std::ranges::transform(values, out, [](float v) { return to_bf16(v); });
}

void write_normed(std::span<const float> values, const Norm& norm, Bf16* out) {
  float squares = 0;
  for (const float value : values) squares += value * value;
  const float scale = 1 / std::sqrt(squares / static_cast<float>(norm.width) + norm.epsilon);
  for (size_t i = 0; i < values.size(); ++i) out[i] = to_bf16(values[i] * scale * to_float(norm.gain[i]));
}

}  // namespace dspark::cpu
