#pragma once

#include <optional>
#include <vector>

#include "base/json.h"

namespace dspark {

/// Rotary position embedding, with its scaling already applied.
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

/// For MLA, as DeepSeek's code reads it: a config.json's `rope_parameters`, or the older `rope_scaling`, for queries of
/// `nope_dim` plain and `rope_dim` rotated channels. Refuses any scaling but YaRN.
RopeConfig read_mla_rope(const JsonValue& config, int nope_dim, int rope_dim);

/// For GQA, as transformers reads it: whole heads rotate, with YaRN's, Llama 3's or no scaling. Without a
/// `default_theta`, the config must give one.
RopeConfig read_gqa_rope(const JsonValue& config, int head_dim, std::optional<double> default_theta = {});

}  // namespace dspark
