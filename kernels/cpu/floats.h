#pragma once

#include <span>
#include <vector>

#include "base/bf16.h"
#include "kernels/add_norm.h"
#include "kernels/matrix.h"

namespace dspark::cpu {

/// A dense fp32 matrix. BLAS has no bf16 product, so operands are widened into these a panel at a time.
class Floats {
 public:
  Floats(int rows, int cols) : values_(static_cast<size_t>(rows) * cols), view_{values_.data(), rows, cols} {}
  explicit Floats(Matrix<const Bf16> source);
  Floats(const Floats&) = delete;
  Floats& operator=(const Floats&) = delete;

  Matrix<float> view() const { return view_; }
  std::span<float> row(int index) const { return {view_.row(index), static_cast<size_t>(view_.cols)}; }

 private:
  std::vector<float> values_;
  Matrix<float> view_;
};

/// out += a b^T
void add_product_transposed(Matrix<const float> a, Matrix<const float> b, Matrix<float> out);
/// out += a b
void add_product(Matrix<const float> a, Matrix<const float> b, Matrix<float> out);
/// out += in weight^T, for a weight of a few dozen rows.
void add_panel_product(Matrix<const float> in, Matrix<const Bf16> weight, Matrix<float> out);

void write_rounded(std::span<const float> values, Bf16* out);
void write_normed(std::span<const float> values, const Norm& norm, Bf16* out);

}  // namespace dspark::cpu
