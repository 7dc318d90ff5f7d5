#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "model/checkpoint/stored_tensor.h"

namespace dspark::reference {

/// Row-major float64 values.
class Matrix {
 public:
  Matrix() = default;
  Matrix(int rows, int columns) : rows_(rows), columns_(columns), values_(static_cast<size_t>(rows) * columns) {}
  /// A vector becomes one row; a tensor of more axes keeps its first.
  explicit Matrix(const StoredTensor& tensor);

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  std::span<double> values() { return values_; }
  std::span<const double> values() const { return values_; }
  std::span<double> operator[](size_t row) { return values().subspan(row * columns_, columns_); }
  std::span<const double> operator[](size_t row) const { return values().subspan(row * columns_, columns_); }

  Matrix take_rows(int first, int count) const;
  Matrix take_columns(int first, int count) const;
  Matrix transposed() const;
  Matrix& operator+=(const Matrix& other);

 private:
  int rows_ = 0;
  int columns_ = 0;
  std::vector<double> values_;
};

/// `left` may have no columns.
Matrix side_by_side(const Matrix& left, const Matrix& right);
Matrix stacked(const Matrix& top, const Matrix& bottom);

/// `weight`, which is [out, in], times each row of `x`.
Matrix linear(const Matrix& x, const Matrix& weight);

}  // namespace dspark::reference
