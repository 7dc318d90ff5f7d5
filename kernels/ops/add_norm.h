#pragma once

#include "base/bf16.h"
#include "kernels/activation.h"
#include "kernels/matrix.h"

namespace dspark {

/// The GPU keeps a row in one block's registers while it norms it.
inline constexpr int kMaxNormWidth = 16384;

/// RMSNorm: gain * x / sqrt(mean(x^2) + epsilon).
struct Norm {
  const Bf16* weight = nullptr;
  /// The mean is over this many values; those beyond are zero padding.
  int width = 0;
  float epsilon = 0;
};

/// What follows a sum: residual += sum, then out = norm(residual), which sees the residual before it is rounded.
struct Epilogue {
  /// Optional: without it, out = norm(sum).
  Matrix<Bf16> residual;
  /// Whether the sum replaces the residual, as an embedding does.
  bool starts_residual = false;
  Norm norm;
  /// An FP8 form is made from the values before they are rounded.
  Activation<Bf16> out;
};

/// The epilogue of a sum that is already complete. `sum` may be the epilogue's `out`.
struct AddNorm {
  Matrix<const Bf16> sum;
  Epilogue epilogue;
};

}  // namespace dspark
