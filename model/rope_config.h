#pragma once

#include <vector>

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
};

}  // namespace dspark
