#include "tests/support/grid.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace dspark::test {

Grid Grid::noise(int rows, int cols, uint64_t seed, double deviation) {
  std::mt19937_64 generator(seed);
  std::normal_distribution<float> normal(0, static_cast<float>(deviation));
  Grid grid(rows, cols);
  for (double& value : grid.values) value = to_float(to_bf16(normal(generator)));
  return grid;
}

double dot(std::span<const double> a, std::span<const double> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

std::vector<double> rms_norm(std::span<const double> x, std::span<const double> weight, int width, double epsilon) {
  const double scale = 1 / std::sqrt(dot(x, x) / width + epsilon);
  std::vector<double> normed(x.size());
  std::ranges::transform(x, weight, normed.begin(), [&](double value, double g) { return value * scale * g; });
  return normed;
}

testing::AssertionResult matches(const Grid& actual, const Grid& expected, double slack) {
  if (actual.rows != expected.rows || actual.cols != expected.cols)
    return testing::AssertionFailure() << "shapes differ";
  testing::AssertionResult failure = testing::AssertionFailure();
  int wrong = 0;
  for (size_t i = 0; i < actual.values.size(); ++i) {
    const double a = actual.values[i];
    const double e = expected.values[i];
    if (a == e || std::abs(a - e) <= std::abs(e) * 0x1p-8 + slack || (std::isnan(a) && std::isnan(e))) continue;
    if (++wrong <= 3)
      failure << "[" << i / actual.cols << ", " << i % actual.cols << "] is " << a << ", not " << e << "; ";
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return failure << wrong << " of " << actual.rows << " x " << actual.cols << " values are wrong";
}

Matrix<Bf16> Workbench::upload(const Grid& grid) {
  const Matrix<Bf16> matrix = arena_.matrix<Bf16>(grid.rows, grid.cols);
  write(matrix, grid);
  return matrix;
}

void Workbench::write(Matrix<Bf16> to, const Grid& grid) {
  std::vector<Bf16> rounded(grid.values.size());
  std::ranges::transform(grid.values, rounded.begin(), [](double value) { return to_bf16(static_cast<float>(value)); });
  write(to, rounded);
}

Matrix<Bf16> Workbench::poisoned(int rows, int cols) { return upload(Grid(rows, cols, NAN)); }

Grid Workbench::download(Matrix<const Bf16> matrix) {
  Grid grid(matrix.rows, matrix.cols);
  std::ranges::transform(read(matrix), grid.values.begin(), [](Bf16 value) { return to_float(value); });
  return grid;
}

}  // namespace dspark::test
