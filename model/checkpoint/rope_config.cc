#include "model/checkpoint/rope_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <string>
#include <string_view>

#include "model/checkpoint/config_checks.h"

namespace dspark {
namespace {

constexpr auto kKnownKeys =
    std::to_array<std::string_view>({"rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings",
                                     "beta_fast", "beta_slow", "attn_factor", "mscale", "mscale_all_dim"});

/// Slows the pairs that turn too few times within the trained length, and sharpens the attention to match.
void apply_yarn(const JsonValue& yarn, double theta, RopeConfig& rope) {
  const double factor = yarn["factor"].number(1e-3, 1e6);
  const auto trained_length = static_cast<double>(yarn["original_max_position_embeddings"].integer(1));
  const auto rope_dim = static_cast<double>(2 * rope.frequencies.size());
  const auto pair_that_turns = [&](double times) {
    return rope_dim * std::log(trained_length / (2 * std::numbers::pi * times)) / (2 * std::log(theta));
  };
  const double low = std::max(std::floor(pair_that_turns(yarn["beta_fast"].number_or(32, 1e-6, 1e6))), 0.0);
  double high = std::min(std::ceil(pair_that_turns(yarn["beta_slow"].number_or(1, 1e-6, 1e6))), rope_dim - 1);
  if (high == low) high += 0.001;
  for (int i = 0; i < std::ssize(rope.frequencies); ++i) {
    const double ramp = std::clamp((i - low) / (high - low), 0.0, 1.0);
    rope.frequencies[i] *= 1 - ramp + ramp / factor;
  }

  const auto magnitude = [&](double weight) { return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor); };
  const double rotated = magnitude(yarn["mscale"].number_or(1, 0, 100));
  const double whole = magnitude(yarn["mscale_all_dim"].number_or(0, 0, 100));
  rope.amplitude = yarn["attn_factor"].number_or(1, 1e-3, 1e3) * rotated / whole;
  rope.softmax_scale *= whole * whole;
}

/// Each key of these settings bears on the rotation, so an unknown one cannot be passed over.
void refuse_unknown_keys(const JsonValue& settings) {
  for (const std::string& key : settings.keys()) {
    const JsonValue value = settings[key];
    if (!value.present() || std::ranges::find(kKnownKeys, key) != kKnownKeys.end()) continue;
    if (key == "truncate" && value.boolean()) continue;
    if ((key == "partial_rotary_factor" || key == "extrapolation_factor") && value.number(0, 1) == 1) continue;
    value.reject(kUnimplemented);
  }
}

RopeConfig read_settings(const JsonValue& config, const JsonValue& settings, int nope_dim, int rope_dim) {
  const JsonValue stated_theta = config["rope_parameters"]["rope_theta"].or_else(config["rope_theta"]);
  const double theta = settings["rope_theta"].or_else(stated_theta).number(2, 1e15);
  RopeConfig rope{.softmax_scale = 1 / std::sqrt(nope_dim + rope_dim),
                  .interleaved = config["rope_interleave"].boolean_or(true)};
  for (int i = 0; i < rope_dim / 2; ++i) rope.frequencies.push_back(std::pow(theta, -2.0 * i / rope_dim));

  const JsonValue type = settings["rope_type"].or_else(settings["type"]);
  if (!type.present() && settings["factor"].present()) type.reject("must say what kind of scaling `factor` is for");
  if (const std::string kind = type.text_or("default"); kind == "yarn") {
    apply_yarn(settings, theta, rope);
  } else if (kind != "default") {
    type.reject(R"(dspark implements only "default" and "yarn")");
  }
  if (settings.present()) refuse_unknown_keys(settings);
  return rope;
}

}  // namespace

RopeConfig read_rope_config(const JsonValue& config, int nope_dim, int rope_dim) {
  const JsonValue older = config["rope_scaling"];
  RopeConfig rope = read_settings(config, config["rope_parameters"].or_else(older), nope_dim, rope_dim);
  if (older.present() && read_settings(config, older, nope_dim, rope_dim) != rope) {
    older.reject("rope_parameters describes another rotation; remove one of the two");
  }
  return rope;
}

}  // namespace dspark
