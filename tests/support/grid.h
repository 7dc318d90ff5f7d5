#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/arena.h"
#include "runtime/engine/download.h"

namespace dspark::test {

/// A matrix of doubles on the host: the input or the exact result of a kernel.
struct Grid {
  Grid(int row_count, int col_count, double value = 0)
      : rows(row_count), cols(col_count), values(static_cast<size_t>(rows) * cols, value) {}

  /// Normal noise that bf16 holds exactly.
  static Grid noise(int rows, int cols, uint64_t seed, double deviation = 1);

  double& at(int row, int col) { return values[static_cast<size_t>(row) * cols + col]; }
  double at(int row, int col) const { return values[static_cast<size_t>(row) * cols + col]; }
  std::span<const double> row(int index) const {
    return std::span(values).subspan(static_cast<size_t>(index) * cols, cols);
  }

  int rows;
  int cols;
  std::vector<double> values;
};

double dot(std::span<const double> a, std::span<const double> b);

/// RMSNorm over the first `width` values.
std::vector<double> rms_norm(std::span<const double> x, std::span<const double> weight, int width, double epsilon);

/// Whether each value is the expected one to within a rounding to bf16 plus `slack`, or both are NaN.
testing::AssertionResult matches(const Grid& actual, const Grid& expected, double slack = 0);

/// Moves test data to and from a device, and owns it there.
class Workbench {
 public:
  explicit Workbench(Device& device) : device_(device), arena_(device) {}

  Arena& arena() { return arena_; }

  template <class T>
  Matrix<T> upload(const std::vector<T>& values, int rows = 1) {
    const Matrix<T> matrix = arena_.matrix<T>(rows, static_cast<int>(values.size()) / rows);
    write(matrix, values);
    return matrix;
  }

  template <class T>
  void write(Matrix<T> to, const std::vector<T>& values) {
    if (!values.empty()) device_.copy<T>(to, {values.data(), to.rows, to.cols});
    device_.wait();
  }

  template <class T>
  std::vector<std::remove_const_t<T>> read(Matrix<T> from) {
    device_.wait();
    return dspark::download(device_, from);
  }

  Matrix<Bf16> upload(const Grid& grid);
  void write(Matrix<Bf16> to, const Grid& grid);
  /// Full of NaN, so that a value left unwritten shows.
  Matrix<Bf16> poisoned(int rows, int cols);
  Grid download(Matrix<const Bf16> matrix);

 private:
  Device& device_;
  Arena arena_;
};

}  // namespace dspark::test
