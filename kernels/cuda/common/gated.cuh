#pragma once

#include "kernels/cuda/common/vector.cuh"
#include "kernels/gate_function.h"

namespace dspark::cuda {

/// Without limits there is no branch between the values, so their long chains of instructions overlap.
__device__ inline Vector gated(GateFunction function, Vector gates, Vector ups) {
  const auto with = [&](GateFunction gate) { return Floats::of(gates).with(Floats::of(ups), gate).rounded(); };
  return function.has_limits() ? with(function) : with({});
}

}  // namespace dspark::cuda
