#pragma once

#include <vector>

#include "base/json.h"

namespace dspark {

/// Rotary position embedding, with the YaRN formulae already applied.
struct RopeConfig {
  /// Radians per position, for each pair of channels.
  std::vector<double> frequencies;
  /// Multiplies both rotated channels.
  double amplitude = 1;
  /// Multiplies the attention scores: YaRN's correction over the root of a query's width.
  double softmax_scale = 1;
  /// Pair i is channels (2i, 2i + 1), or else (i, i + pairs).
  bool interleaved = true;

  friend bool operator==(const RopeConfig&, const RopeConfig&) = default;
};

/// Reads a config.json's `rope_parameters`, or the older `rope_scaling`, for queries of `nope_dim` plain and
/// `rope_dim` rotated channels. Refuses any scaling but YaRN.
RopeConfig read_rope_config(const JsonValue& config, int nope_dim, int rope_dim);

}  // namespace dspark
