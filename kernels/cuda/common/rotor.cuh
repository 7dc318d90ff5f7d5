#pragma once

#include "kernels/rope.h"

namespace dspark::cuda {

/// RoPE of one pair of channels at one position.
class Rotor {
 public:
  Rotor() = default;
  __device__ Rotor(const Rope& rope, int pair, int position) {
    // Whole turns are dropped in fp64; the fraction that is left suits fp32.
    const double turns = rope.turns[pair] * position;
    sincospif(2 * static_cast<float>(turns - rint(turns)), &sine_, &cosine_);
    sine_ *= rope.amplitude;
    cosine_ *= rope.amplitude;
  }

  __device__ float2 operator()(float2 pair) const {
    return {pair.x * cosine_ - pair.y * sine_, pair.y * cosine_ + pair.x * sine_};
  }

 private:
  float sine_ = 0;
  float cosine_ = 1;
};

}  // namespace dspark::cuda
