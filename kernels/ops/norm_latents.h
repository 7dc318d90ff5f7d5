#pragma once

#include "base/bf16.h"
#include "kernels/ops/add_norm.h"

namespace dspark {

/// All of MLA's latent norms at once: the query's, and in place, each layer's cached latent's.
struct NormLatents {
  /// Optional.
  AddNorm query;
  /// [rows, layers * (latent + rope)]; the keys are left alone.
  Matrix<Bf16> latents;
  int layers = 1;
  int latent_width = 0;
  /// With norm weights [layers, latent].
  Norm norm;

  constexpr int norms() const { return layers + (query.sum ? 1 : 0); }

  /// One of them by itself.
  constexpr AddNorm only(int index) const {
    if (index == layers) return query;
    const int first = index * (latents.cols / layers);
    const Matrix<Bf16> latent = latents.columns({first, first + latent_width});
    return {latent, {.norm = {norm.weight + index * latent_width, norm.width, norm.epsilon}, .out = latent}};
  }
};

}  // namespace dspark
