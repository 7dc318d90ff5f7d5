#pragma once

#include "kernels/matrix.h"
#include "kernels/weight.h"

namespace dspark::cpu {

/// The CPU's fp32 GEMMs. BLAS orders a sum by the sizes of its operands, so to be batch invariant they are
/// plain loops instead.
class Sgemm {
 public:
  explicit Sgemm(bool batch_invariant) : batch_invariant_(batch_invariant) {}

  bool batch_invariant() const { return batch_invariant_; }

  /// out += a b
  void add(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) const;
  /// out += a b^T
  void add_transposed(Matrix<const float> a, Matrix<const float> b, Matrix<float> out) const;
  /// out += in weight^T, for one group's few dozen `outputs`.
  void add_tile(Matrix<const float> in, const Weight& weight, int group, Range outputs, Matrix<float> out) const;

 private:
  bool batch_invariant_;
};

}  // namespace dspark::cpu
