#pragma once

#include <cmath>

#include "base/host_device.h"

namespace dspark {

DSPARK_HOST_DEVICE inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }
DSPARK_HOST_DEVICE inline float silu(float x) { return x / (1 + expf(-x)); }

/// How an MLP joins its two projections. With no limits it is SwiGLU; SiTU softly caps the linear factors.
struct GateFunction {
  /// 0: none.
  float gate_limit = 0;
  float up_limit = 0;

  DSPARK_HOST_DEVICE float operator()(float gate, float up) const { return (*this)(gate, up, expf(-gate)); }
  DSPARK_HOST_DEVICE float operator()(float gate, float up, float exp_of_minus_gate) const {
    return quotient(capped(gate, gate_limit), 1 + exp_of_minus_gate) * capped(up, up_limit);
  }

  constexpr bool has_limits() const { return gate_limit != 0 || up_limit != 0; }

  friend bool operator==(GateFunction, GateFunction) = default;

 private:
  /// A GPU's exact division branches. The other is off by 2 ulp of fp32, and the result goes on to bf16.
  DSPARK_HOST_DEVICE static float quotient(float a, float b) {
#ifdef __CUDA_ARCH__
    return __fdividef(a, b);
#else
    return a / b;
#endif
  }

  DSPARK_HOST_DEVICE static float capped(float x, float limit) { return limit == 0 ? x : limit * tanhf(x / limit); }
};

}  // namespace dspark
