#pragma once

#include "kernels/arena.h"
#include "kernels/operations.h"
#include "kernels/ops/linear.h"

namespace dspark {

struct MlpActivations {
  static MlpActivations allocate(Arena& arena, int rows, int width, WeightFormat format = WeightFormat::kBf16) {
    return {arena.matrix<Bf16>(rows, 2 * width), arena.gemm_input(rows, width, format)};
  }
  MlpActivations first_rows(int rows) const { return {gate_up.first_rows(rows), gated.resized(rows)}; }

  Matrix<Bf16> gate_up;
  Activation<Bf16> gated;
};

/// A gated MLP, or with groups, a rank's experts.
struct Mlp {
  Weight gate_up;
  Weight down;
  GateFunction gate;

  void forward(Operations& ops, Activation<const Bf16> in, const MlpActivations& a, Matrix<Bf16> out,
               Routing routing = {}) const {
    ops.run(GatedLinear{in, gate_up, a.gated, a.gate_up, gate, routing});
    ops.run(Linear{a.gated, down, out, routing});
  }
};

}  // namespace dspark
