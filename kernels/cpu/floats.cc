#include "kernels/cpu/floats.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/quants.h"
#include "kernels/cpu/vector_math.h"

namespace dspark::cpu {

Floats::Floats(Matrix<const Bf16> source) : Floats(source.rows, source.cols) {
  for (int r = 0; r < source.rows; ++r) widen(source.row(r), source.cols, view_.row(r));
}

float dot(const Bf16* a, const Bf16* b, int width) {
  float sum = 0;
  for (int i = 0; i < width; ++i) sum += to_float(a[i]) * to_float(b[i]);
  return sum;
}

void write(std::span<const float> values, const Activation<Bf16>& out, int row) {
  if (out.data != nullptr) write_rounded(values, out.row(row));
  if (out.fp8) quantise(values, out.fp8, row);
}

void apply_norm(std::span<float> values, const Norm& norm) {
  float squares = 0;
  for (const float value : values) squares += value * value;
  const float scale = 1 / std::sqrt(squares / static_cast<float>(norm.width) + norm.epsilon);
  for (size_t i = 0; i < values.size(); ++i) values[i] = values[i] * scale * to_float(norm.weight[i]);
}

}  // namespace dspark::cpu
