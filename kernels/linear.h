#pragma once

#include <cstdint>

#include "base/bf16.h"
#include "kernels/matrix.h"

namespace dspark {

/// `groups` row-major [outputs, inputs] matrices.
struct Weight {
  const Bf16* data = nullptr;
  int outputs = 0;
  int inputs = 0;
  int groups = 1;
  int64_t group_stride = int64_t{outputs} * inputs;
  /// For profiles.
  const char* name = "linear";

  constexpr Matrix<const Bf16> group(int index) const { return {data + index * group_stride, outputs, inputs}; }
  constexpr Weight only(int index) const { return {group(index).data, outputs, inputs, 1, group_stride, name}; }
  constexpr int64_t bytes() const { return groups * group(0).bytes(); }
};

/// out = in W^T, summed in fp32.
///
/// With groups, the columns of `out` form one block per group, and each group writes the start of its block. `in` is
/// divided likewise, unless it is only as wide as the weight: then all groups read it.
struct Linear {
  Matrix<const Bf16> in;
  Weight weight;
  Matrix<Bf16> out;

  constexpr int in_group_stride() const { return in.cols == weight.inputs ? 0 : in.cols / weight.groups; }
  constexpr int out_group_stride() const { return out.cols / weight.groups; }
};

/// out = silu(in G^T) * (in U^T), where the weight is G stacked on U.
struct GatedLinear {
  Matrix<const Bf16> in;
  Weight weight;
  Matrix<Bf16> out;
  /// [rows, weight.outputs], for the forms that cannot apply the gate as they go.
  Matrix<Bf16> scratch;
};

}  // namespace dspark
