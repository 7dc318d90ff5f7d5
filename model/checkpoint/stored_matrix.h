#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/integers.h"
#include "model/checkpoint/checkpoint.h"

namespace dspark {

/// A matrix of [outputs, inputs], or a vector as one row, in whatever format a checkpoint stores it.
class StoredMatrix {
 public:
  /// Two quantised values a byte, the first in the low nibble, and a scale byte for each 32.
  struct Mxfp4Row {
    const uint8_t* quants = nullptr;
    const uint8_t* scales = nullptr;
  };

  virtual ~StoredMatrix() = default;

  /// A bad quant or scale gives values that are not finite.
  virtual void decode(int row, Range columns, float* out) const = 0;
  /// Refuses a decoded value that `format` cannot hold, and names the tensor to blame.
  [[noreturn]] void refuse_value(float value, std::string_view format) const;

  /// The scale of these values, if they are FP8 values that share one.
  virtual std::optional<float> fp8_scale(Range /*rows*/, Range /*columns*/) const { return std::nullopt; }
  /// Null unless the matrix is stored as MXFP4.
  virtual Mxfp4Row mxfp4_row(int /*row*/) const { return {}; }

  /// The values, quantised or not, and then their companions.
  const std::vector<const StoredTensor*>& tensors() const { return tensors_; }

 protected:
  /// Finds one of this matrix's tensors. Refuses it if it is missing or has another shape, or a type other than
  /// `dtype`, if that is given.
  const StoredTensor& take(Checkpoint& checkpoint, const std::string& name, const std::vector<int64_t>& shape,
                           std::string_view dtype = {});
  /// For a tensor in a format other than the one that the checkpoint's config.json states.
  [[noreturn]] static void refuse_method(Checkpoint& checkpoint, const std::string& name, std::string_view format);
  /// Of a scale that is only an exponent.
  static float e8m0_value(uint8_t byte);
  static void check_finite(float value, const StoredTensor& tensor);
  static void check_all_finite(const StoredTensor& tensor);

 private:
  /// Reads every scale, and refuses a bad one.
  virtual void check_scales() const {}

  std::vector<const StoredTensor*> tensors_;
};

/// Whether the checkpoint holds `name`, such as "lm_head.weight", in any format.
bool holds_matrix(const Checkpoint& checkpoint, const std::string& name);

/// Tells the format by the tensors' names, and checks their types and shapes. The checkpoint must outlive the result.
std::unique_ptr<StoredMatrix> open_matrix(Checkpoint& checkpoint, const std::string& name,
                                          const std::vector<int64_t>& shape);

}  // namespace dspark
