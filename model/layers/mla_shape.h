#pragma once

#include "base/json.h"
#include "kernels/matrix.h"

namespace dspark {

/// The sizes of multi-head latent attention.
struct MlaShape {
  int heads = 0;
  int query_rank = 0;
  int latent_rank = 0;
  /// Per head: the unrotated and the rotated part of a query, and a value.
  int nope_dim = 0;
  int rope_dim = 0;
  int value_dim = 0;

  friend bool operator==(const MlaShape&, const MlaShape&) = default;
};

/// Of a config.json. A `q_lora_rank` of null gives a `query_rank` of 0.
MlaShape read_mla_shape(const JsonValue& json);

/// Of a rank that has these heads.
constexpr MlaShape padded(const MlaShape& mla, Range heads) {
  return {.heads = heads.size(),
          .query_rank = padded(mla.query_rank),
          .latent_rank = padded(mla.latent_rank),
          .nope_dim = padded(mla.nope_dim),
          .rope_dim = padded(mla.rope_dim),
          .value_dim = padded(mla.value_dim)};
}

}  // namespace dspark
