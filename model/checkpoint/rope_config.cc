#include "model/checkpoint/rope_config.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <string>
#include <string_view>

#include "model/checkpoint/config_checks.h"

namespace dspark {
namespace {

/// Each key of these settings bears on the rotation, so an unknown one cannot be passed over.
void refuse_unknown_keys(const JsonValue& settings, std::initializer_list<std::string_view> own_keys) {
  constexpr auto kCommonKeys =
      std::to_array<std::string_view>({"rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings",
                                       "beta_fast", "beta_slow", "mscale", "mscale_all_dim"});
  if (!settings.present()) return;
  for (const std::string& key : settings.keys()) {
    const JsonValue value = settings[key];
    if (!value.present() || std::ranges::count(kCommonKeys, key) + std::ranges::count(own_keys, key) > 0) continue;
    if (key == "truncate" && value.boolean()) continue;
    if ((key == "partial_rotary_factor" || key == "extrapolation_factor") && value.number(0, 1) == 1) continue;
    value.reject(kUnimplemented);
  }
}

JsonValue type_of(const JsonValue& settings) {
  JsonValue type = settings["rope_type"].or_else(settings["type"]);
  if (!type.present() && settings["factor"].present()) type.reject("must say what kind of scaling `factor` is for");
  return type;
}

double read_theta(const JsonValue& theta) { return theta.number(2, 1e15); }
double factor_of(const JsonValue& settings) { return settings["factor"].number(1e-3, 1e6); }

std::vector<double> plain_frequencies(double theta, int channels) {
  std::vector<double> frequencies(channels / 2);
  for (int i = 0; i < channels / 2; ++i) frequencies[i] = std::pow(theta, -2.0 * i / channels);
  return frequencies;
}

/// Blends a frequency with its slowed form. `ramp` is clamped to [0, 1].
void slow_down(double& frequency, double ramp, double factor) {
  ramp = std::clamp(ramp, 0.0, 1.0);
  frequency *= 1 - ramp + ramp / factor;
}

/// Slows the pairs that turn too few times within the trained length.
void apply_yarn(const JsonValue& yarn, double theta, const JsonValue& trained_length,
                std::vector<double>& frequencies) {
  const double factor = factor_of(yarn);
  const auto length = static_cast<double>(trained_length.integer(1));
  const auto channels = static_cast<double>(2 * frequencies.size());
  const auto pair_that_turns = [&](double times) {
    return channels * std::log(length / (2 * std::numbers::pi * times)) / (2 * std::log(theta));
  };
  const bool truncates = yarn["truncate"].boolean_or(true);
  const double fast = pair_that_turns(yarn["beta_fast"].number_or(32, 1e-6, 1e6));
  const double slow = pair_that_turns(yarn["beta_slow"].number_or(1, 1e-6, 1e6));
  const double low = std::max(truncates ? std::floor(fast) : fast, 0.0);
  double high = std::min(truncates ? std::ceil(slow) : slow, channels - 1);
  if (high == low) high += 0.001;
  for (int i = 0; i < std::ssize(frequencies); ++i) slow_down(frequencies[i], (i - low) / (high - low), factor);
}

/// How much YaRN sharpens the attention to match.
double yarn_magnitude(const JsonValue& yarn, double weight) {
  return factor_of(yarn) <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor_of(yarn));
}

double gqa_yarn_amplitude(const JsonValue& yarn) {
  const double rotated = yarn["mscale"].number_or(0, 0, 100);
  const double whole = yarn["mscale_all_dim"].number_or(0, 0, 100);
  const double implied = rotated != 0 && whole != 0 ? yarn_magnitude(yarn, rotated) / yarn_magnitude(yarn, whole)
                                                    : yarn_magnitude(yarn, 1);
  return yarn["attention_factor"].number_or(implied, 1e-3, 1e3);
}

void apply_llama3(const JsonValue& settings, std::vector<double>& frequencies) {
  const double factor = factor_of(settings);
  const auto length = static_cast<double>(settings["original_max_position_embeddings"].integer(1));
  const double low = settings["low_freq_factor"].number(1e-6, 1e6);
  const double high = settings["high_freq_factor"].number(1e-6, 1e6);
  if (high <= low) settings["high_freq_factor"].reject("must be above low_freq_factor");
  for (double& frequency : frequencies) {
    slow_down(frequency, (high - length * frequency / (2 * std::numbers::pi)) / (high - low), factor);
  }
}

RopeConfig read_mla_settings(const JsonValue& config, const JsonValue& settings, int nope_dim, int rope_dim) {
  const double theta =
      read_theta(settings["rope_theta"].or_else(config["rope_parameters"]["rope_theta"].or_else(config["rope_theta"])));
  RopeConfig rope{.frequencies = plain_frequencies(theta, rope_dim),
                  .softmax_scale = 1 / std::sqrt(nope_dim + rope_dim),
                  .interleaved = config["rope_interleave"].boolean_or(true)};
  const JsonValue type = type_of(settings);
  if (const std::string kind = type.text_or("default"); kind == "yarn") {
    apply_yarn(settings, theta, settings["original_max_position_embeddings"], rope.frequencies);
    const double rotated = yarn_magnitude(settings, settings["mscale"].number_or(1, 0, 100));
    const double whole = yarn_magnitude(settings, settings["mscale_all_dim"].number_or(0, 0, 100));
    rope.amplitude = settings["attn_factor"].number_or(1, 1e-3, 1e3) * rotated / whole;
    rope.softmax_scale *= whole * whole;
  } else if (kind != "default") {
    type.reject(R"(dspark implements only "default" and "yarn")");
  }
  refuse_unknown_keys(settings, {"attn_factor"});
  return rope;
}

}  // namespace

RopeConfig read_mla_rope(const JsonValue& config, int nope_dim, int rope_dim) {
  const JsonValue older = config["rope_scaling"];
  RopeConfig rope = read_mla_settings(config, config["rope_parameters"].or_else(older), nope_dim, rope_dim);
  if (older.present() && read_mla_settings(config, older, nope_dim, rope_dim) != rope) {
    older.reject("rope_parameters describes another rotation; remove one of the two");
  }
  return rope;
}

RopeConfig read_gqa_rope(const JsonValue& config, int head_dim, std::optional<double> default_theta) {
  const JsonValue older = config["rope_scaling"];
  const JsonValue settings = older.raw().empty() ? config["rope_parameters"] : older;
  const JsonValue type = type_of(settings);
  const std::string kind = type.text_or("default");
  if (kind != "default" && kind != "yarn" && kind != "llama3") {
    type.reject(R"(dspark implements only "default", "yarn" and "llama3")");
  }
  refuse_unknown_keys(settings, {"attention_factor", "truncate", "low_freq_factor", "high_freq_factor"});

  const JsonValue stated = settings["rope_theta"].or_else(config["rope_theta"]);
  if (const JsonValue hidden = config["rope_parameters"]["rope_theta"]; hidden.present() && !stated.present()) {
    hidden.reject("rope_scaling replaces rope_parameters, and has no rope_theta; put it there too");
  }
  const double theta = stated.present() || !default_theta ? read_theta(stated) : *default_theta;
  RopeConfig rope{.frequencies = plain_frequencies(theta, head_dim),
                  .softmax_scale = 1 / std::sqrt(head_dim),
                  .interleaved = false};
  if (kind == "yarn") {
    apply_yarn(settings, theta, settings["original_max_position_embeddings"].or_else(config["max_position_embeddings"]),
               rope.frequencies);
    rope.amplitude = gqa_yarn_amplitude(settings);
  }
  if (kind == "llama3") apply_llama3(settings, rope.frequencies);
  return rope;
}

}  // namespace dspark
