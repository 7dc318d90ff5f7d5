#pragma once

#include <nanobind/ndarray.h>

#include <optional>
#include <vector>

#include "dspark/load.h"

namespace dspark::python {

std::optional<FloatType> float_type(nanobind::dlpack::dtype type);

/// A caller's array, taken by DLPack and kept alive. One on a GPU is ordered on CUDA's default stream, which its
/// owner makes wait for the stream that wrote it. Making or destroying one needs the GIL; the other calls do not.
class Array {
 public:
  /// Only an array on the host, of another float type or with gaps in its rows, is copied. `what` is for messages.
  Array(nanobind::handle given, const char* what);

  /// From [rows, taps, width].
  Taps taps() const;
  /// From [requests, block_rows, hidden].
  std::vector<Embeddings> blocks() const;
  /// From [tokens, hidden].
  BorrowedRows borrowed(int first_token) const;

  /// Returns when the default stream is done with the array, so that any other stream may write it or free it.
  void wait() const;

 private:
  bool is_usable() const;
  bool on_gpu() const { return array_.device_type() != nanobind::device::cpu::value; }
  void check_axes(size_t count, const char* names) const;
  int size(size_t axis) const { return static_cast<int>(array_.shape(axis)); }

  const char* what_;
  nanobind::ndarray<nanobind::ro> array_;
};

}  // namespace dspark::python
