#pragma once

#include <concepts>
#include <cstdint>

#include "base/integers.h"

namespace dspark {

/// Kernels move bf16 values 16 bytes at a time. So every width, stride and column offset that they see is a multiple
/// of this, and the loader pads a model's own widths with zeros.
inline constexpr int kVectorWidth = 8;

constexpr int padded(int width) { return round_up(width, kVectorWidth); }

/// A row-major view of memory that someone else owns, on any device.
template <class T>
struct Matrix {
  T* data = nullptr;
  int rows = 0;
  int cols = 0;
  int64_t stride = cols;

  constexpr T* row(int64_t index) const { return data + index * stride; }
  constexpr Matrix row_range(Range range) const { return {row(range.begin), range.size(), cols, stride}; }
  constexpr Matrix first_rows(int count) const { return row_range({0, count}); }
  constexpr Matrix columns(Range range) const { return {data + range.begin, rows, range.size(), stride}; }
  /// Rows `first`, `first + step`, and so on.
  constexpr Matrix every(int step, int first) const { return {row(first), rows / step, cols, stride * step}; }

  constexpr int64_t bytes() const { return int64_t{rows} * cols * static_cast<int64_t>(sizeof(T)); }
  constexpr explicit operator bool() const { return data != nullptr; }
  template <std::same_as<const T> Const>
  constexpr operator Matrix<Const>() const {  // NOLINT(google-explicit-constructor): as T* becomes const T*
    return {data, rows, cols, stride};
  }
};

}  // namespace dspark
