#include "kernels/cpu/sgemm.h"

#include <cblas.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/cpu/floats.h"
#include "kernels/cpu/quants.h"

namespace dspark::cpu {
namespace {

void add_gemm(Matrix<const float> a, Matrix<const float> b, CBLAS_TRANSPOSE b_form, Matrix<float> out) {
  cblas_sgemm(CblasRowMajor, CblasNoTrans, b_form, out.rows, out.cols, a.cols, 1, a.data, static_cast<int>(a.stride),
              b.data, static_cast<int>(b.stride), 1, out.data, static_cast<int>(out.stride));
}

/// The width is padded, so the lanes vectorise with no remainder.
float dot(const float* a, const float* b, int width) {
  std::array<float, kVectorWidth> lanes{};
  for (int i = 0; i < width; i += kVectorWidth) {
#pragma omp simd
    for (int lane = 0; lane < kVectorWidth; ++lane) lanes[lane] += a[i + lane] * b[i + lane];
  }
  return std::accumulate(lanes.begin(), lanes.end(), 0.0F);
}

}  // namespace

void Sgemm::add(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) const {
  if (!batch_invariant_) {
    add_gemm(a, b, CblasNoTrans, out);
    return;
  }
  for (int row = 0; row < out.rows; ++row) {
    for (int k = 0; k < a.cols; ++k) {
      const float factor = a.row(row)[k];
      for (int col = 0; col < out.cols; ++col) out.row(row)[col] += factor * b.row(k)[col];
    }
  }
}

void Sgemm::add_transposed(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) const {
  if (!batch_invariant_) {
    add_gemm(a, b, CblasTrans, out);
    return;
  }
  for (int row = 0; row < out.rows; ++row) {
    for (int col = 0; col < out.cols; ++col) out.row(row)[col] += dot(a.row(row), b.row(col), a.cols);
  }
}

void Sgemm::add_tile(Matrix<const float> in, const Weight& weight, int group, Range outputs, Matrix<float> out) const {
  // A piece this wide is still in the core's cache when it is multiplied.
  constexpr int kDepth = 3 * kScaleRun;
  const Floats piece(outputs.size(), std::min(kDepth, weight.runs() * kScaleRun));
  for (int k = 0; k < weight.inputs; k += kDepth) {
    const Range inputs{k, std::min(k + kDepth, weight.inputs)};
    for (int i = 0; i < outputs.size(); ++i) decode(weight, group, outputs.begin + i, inputs, piece.view().row(i));
    add_transposed(in.columns(inputs), piece.view().columns({0, inputs.size()}), out);
  }
}

}  // namespace dspark::cpu
