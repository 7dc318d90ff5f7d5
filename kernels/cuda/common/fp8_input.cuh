#pragma once

#include "kernels/cuda/common/quants.cuh"
#include "kernels/ops/linear.h"

namespace dspark::cuda {

/// A vector of an FP8 GEMM's input: as it was given, or else quantised here. Each half of the warp asks for one run,
/// and those past the last get zeros.
__device__ inline QuantisedVector fp8_input(const Linear& op, int row, int group, int col) {
  if (op.reads_quants()) {
    if (col >= op.in.fp8.quants.cols) return {};
    return {*reinterpret_cast<const uint2*>(op.in.fp8.quants.row(row) + col), op.in.fp8.scale(row, col / kScaleRun)};
  }
  const bool real = group < op.weight.groups && col < op.weight.inputs;
  return quantise_run(Floats::of(real ? load_vector(op.in.row(row) + group * op.in_group_stride() + col) : Vector{}));
}

}  // namespace dspark::cuda
