#pragma once

#include "base/bf16.h"
#include "kernels/cuda/common/stream.h"
#include "kernels/matrix.h"

namespace dspark::cuda {

/// out = the sum of the rows, first to last, in fp32.
void add_rows(const Stream& stream, Matrix<const Bf16> terms, Bf16* out);

}  // namespace dspark::cuda
