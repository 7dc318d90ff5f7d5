#pragma once

#include "base/bf16.h"
#include "kernels/gate_function.h"
#include "kernels/matrix.h"

namespace dspark {

/// values = Function()(values, other), value by value.
template <class Function>
struct Elementwise {
  Matrix<Bf16> values;
  Matrix<const Bf16> other;
};

struct Plus {
  constexpr float operator()(float value, float other) const { return value + other; }
};

struct TimesSigmoid {
  DSPARK_HOST_DEVICE float operator()(float value, float other) const { return value * sigmoid(other); }
};

struct Add : Elementwise<Plus> {};
struct SigmoidGate : Elementwise<TimesSigmoid> {};

}  // namespace dspark
