#pragma once

#include <span>
#include <vector>

#include "tests/reference/config.h"
#include "tests/reference/matrix.h"

namespace dspark::reference {

/// Rotary position embedding, with YaRN's, Llama 3's or no scaling.
class Rope {
 public:
  explicit Rope(const Config& config);

  double softmax_scale() const { return softmax_scale_; }
  /// Each row of `x` turned to its position.
  Matrix operator()(const Matrix& x, std::span<const int> positions) const;

 private:
  bool interleaved_;
  std::vector<double> frequencies_;
  double amplitude_ = 1;
  double softmax_scale_ = 1;
};

}  // namespace dspark::reference
