#pragma once

#include <cstdint>

#include "base/bf16.h"
#include "kernels/activation.h"
#include "kernels/gate_function.h"
#include "kernels/matrix.h"
#include "kernels/weight.h"

namespace dspark {

/// Which rows take which group of a weight, as only the device knows.
struct Routing {
  /// [groups + 1]: group g gives the output rows from starts[g] to starts[g + 1]. Later rows are left undefined.
  const int32_t* starts = nullptr;

  constexpr explicit operator bool() const { return starts != nullptr; }
};

/// Up to here, a GPU quantises a shared input inside the GEMM. Each tile does so again, so more rows get a kernel of
/// their own first. The quantised values are the same either way.
inline constexpr int kMostRowsQuantisedInGemm = 8;

/// With more rows, the portable kernels may multiply a shared input in bf16. That rounds FP8's two operands.
inline constexpr int kMostRowsKeptQuantised = 512;

/// out = in W^T, summed in fp32. With FP8 weights the input is FP8 too: as given, or else quantised on the way in.
///
/// With groups, the columns of `out` form one block per group, and each group writes the start of its block. `in` is
/// divided likewise, unless it is only as wide as the weight: then all groups read it. With a routing,
/// groups divide the rows instead.
struct Linear {
  Activation<const Bf16> in;
  Weight weight;
  Matrix<Bf16> out;
  Routing routing;

  constexpr int in_group_stride() const { return in.cols == weight.inputs ? 0 : in.cols / weight.groups; }
  constexpr int out_group_stride() const { return routing ? 0 : out.cols / weight.groups; }
  /// Each group's runs start at its own block, so only a shared input's can be given.
  constexpr bool reads_quants() const {
    return weight.format == WeightFormat::kFp8 && in.fp8 && in_group_stride() == 0;
  }
};

/// out = gate(in G^T, in U^T), where the weight is G stacked on U. An FP8 form is made from the rounded values.
struct GatedLinear {
  Activation<const Bf16> in;
  Weight weight;
  Activation<Bf16> out;
  /// [rows, weight.outputs], for the forms that cannot apply the gate as they go.
  Matrix<Bf16> scratch;
  GateFunction gate;
  Routing routing;
};

}  // namespace dspark
