#pragma once

#include "model/checkpoint/stored_matrix.h"

namespace dspark {

/// FP8 or packed integers, with a scale, and perhaps a zero point, for each block: of any shape in compressed-tensors,
/// and of 128 x 128 for the quant_method "fp8".
class BlockScaledMatrix final : public StoredMatrix {
 public:
  /// `module` ends with its dot.
  BlockScaledMatrix(Checkpoint& checkpoint, const std::string& module, int64_t outputs, int64_t inputs);

  void decode(int row, Range columns, float* out) const override;
  std::optional<float> fp8_scale(Range rows, Range columns) const override;

 private:
  void check_scales() const override;

  float scale(int row, int column) const;
  /// The `index`th value of a word, counted on through the next words. It is stored plus half its range.
  int unpack(const StoredTensor& tensor, int64_t word, int index) const;

  /// With the blocks' true sizes.
  CompressedScheme scheme_;
  const StoredTensor* quants_;
  const StoredTensor* scales_;
  /// Unset for E8M0.
  std::optional<FloatType> scale_type_;
  const StoredTensor* zeros_ = nullptr;
};

}  // namespace dspark
