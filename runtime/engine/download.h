#pragma once

#include <type_traits>
#include <vector>

#include "kernels/device.h"

namespace dspark {

/// A dense copy on the host, which it waits for.
template <class T>
std::vector<std::remove_const_t<T>> download(Device& device, Matrix<T> matrix) {
  using Value = std::remove_const_t<T>;
  std::vector<Value> values(static_cast<size_t>(matrix.rows) * matrix.cols);
  if (!values.empty()) device.copy<Value>({values.data(), matrix.rows, matrix.cols}, matrix);
  device.wait();
  return values;
}

}  // namespace dspark
