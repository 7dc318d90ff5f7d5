#pragma once

#include <vector>

#include "kernels/activation.h"
#include "kernels/device.h"

namespace dspark {

/// Owns zeroed buffers and lends views of them. Without a device it only counts, so the code that lays out a rank's
/// memory also predicts it.
class Arena {
 public:
  Arena() = default;
  explicit Arena(Device& device, Memory memory = Memory::kDevice) : device_(&device), memory_(memory) {}

  template <class T>
  T* array(int64_t count) {
    const auto bytes = count * static_cast<int64_t>(sizeof(T));
    bytes_ += bytes;
    if (device_ == nullptr || bytes == 0) return nullptr;
    // One allocation each lets sanitizers see an overrun.
    return static_cast<T*>(buffers_.emplace_back(device_->allocate(bytes, memory_)).get());
  }

  template <class T>
  Matrix<T> matrix(int rows, int cols) {
    return {array<T>(int64_t{rows} * cols), rows, cols};
  }

  Fp8Rows fp8_rows(int rows, int cols) {
    const Fp8Rows shape = Fp8Rows::at(nullptr, nullptr, rows, cols);
    return {matrix<E4m3>(rows, shape.quants.cols), matrix<float>(shape.scales.rows, shape.scales.cols)};
  }

  /// For what only GEMMs with weights of this format read, in the one form that they take.
  Activation<Bf16> gemm_input(int rows, int cols, WeightFormat format) {
    if (format != WeightFormat::kFp8) return matrix<Bf16>(rows, cols);
    return {Matrix<Bf16>{nullptr, rows, cols}, fp8_rows(rows, cols)};
  }

  int64_t bytes() const { return bytes_; }

 private:
  Device* device_ = nullptr;
  Memory memory_ = Memory::kDevice;
  std::vector<Buffer> buffers_;
  int64_t bytes_ = 0;
};

}  // namespace dspark
