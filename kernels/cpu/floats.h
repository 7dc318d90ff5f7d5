#pragma once

#include <span>

#include "base/bf16.h"
#include "kernels/cpu/scratch.h"
#include "kernels/matrix.h"
#include "kernels/ops/add_norm.h"

namespace dspark::cpu {

/// A dense fp32 matrix in scratch memory, zero at first.
class Floats {
 public:
  Floats(int rows, int cols) : values_(int64_t{rows} * cols), view_{values_.data(), rows, cols} {}
  explicit Floats(Matrix<const Bf16> source);

  Matrix<float> view() const { return view_; }
  std::span<float> row(int index) const { return {view_.row(index), static_cast<size_t>(view_.cols)}; }

 private:
  Scratch<float> values_;
  Matrix<float> view_;
};

float dot(const Bf16* a, const Bf16* b, int width);

/// Writes each form that `out` has.
void write(std::span<const float> values, const Activation<Bf16>& out, int row);

void apply_norm(std::span<float> values, const Norm& norm);

}  // namespace dspark::cpu
