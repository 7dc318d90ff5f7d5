#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "kernels/gate_function.h"
#include "model/layers/mla_shape.h"

namespace dspark {

/// Kimi Delta Attention.
struct KdaConfig {
  int heads = 0;
  /// Of a head's queries, keys and values, and the rank of the gates.
  int width = 0;
  /// The least logarithm of a decay. 0: none.
  float lower_bound = 0;
  bool full_rank_gate = false;

  friend bool operator==(const KdaConfig&, const KdaConfig&) = default;
};

struct MoeConfig {
  int experts = 0;
  int per_token = 0;
  int expert_width = 0;
  /// Of the one MLP that the shared experts form.
  int shared_width = 0;
  /// Of the space that the routed experts work in, where their sum is normed. 0: they work on the hidden state.
  int latent = 0;
  bool normalise = true;
  float scale = 1;
  /// Whether the routed experts are stored as MXFP4.
  bool packed = false;

  friend bool operator==(const MoeConfig&, const MoeConfig&) = default;
};

struct LayerKind {
  /// If not, it has MLA.
  bool kda = false;
  /// If not, it has a dense MLP.
  bool moe = false;

  friend bool operator==(LayerKind, LayerKind) = default;
};

/// The text model of a `kimi_k3` or `kimi_linear` checkpoint's config.json, checked and with its defaults filled in.
struct TargetConfig {
  /// Moonshot's reference and transformers both give MLA's two latent norms this, whatever `rms_norm_eps` says.
  static constexpr float kLatentNormEpsilon = 1e-6F;

  /// Of every tensor's name.
  std::string prefix;
  int hidden = 0;
  int mlp = 0;
  int vocabulary = 0;
  int max_positions = 0;
  float norm_epsilon = 0;
  std::vector<int32_t> end_tokens;
  std::vector<LayerKind> layers;

  GateFunction gate;
  /// The layers in a block of attention residuals. 0: there is one plain residual stream.
  int residual_block = 0;
  /// A `query_rank` of 0 means one projection, with no latent.
  MlaShape mla;
  bool mla_output_gate = false;
  KdaConfig kda;
  MoeConfig moe;

  int depth() const { return static_cast<int>(layers.size()); }
  /// Among the layers before `layer`.
  int kda_layers(int layer) const;
  int mla_layers(int layer) const { return layer - kda_layers(layer); }
  /// Whether tokens 0 to 255 are bytes. A vocabulary this small has no room for anything else but special tokens.
  bool is_byte_level() const { return vocabulary >= 256 && vocabulary <= 320; }

  friend bool operator==(const TargetConfig&, const TargetConfig&) = default;
};

/// Reads `folder`/config.json. Refuses other architectures, and any setting that changes the maths in a way that this
/// runtime does not implement.
TargetConfig read_target_config(const std::filesystem::path& folder);

}  // namespace dspark
