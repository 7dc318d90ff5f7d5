#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/float_types.h"
#include "kernels/attention.h"
#include "model/checkpoint/rope_config.h"
#include "model/layers/attention_shape.h"

namespace dspark {

/// A DSpark or DFlash checkpoint's config.json, in any dialect, checked and with its defaults filled in.
struct DrafterConfig {
  int hidden = 0;
  int mlp = 0;
  int layers = 0;
  int vocabulary = 0;
  /// The tokens that the LM head scores. With fewer than the vocabulary, the checkpoint says which.
  int draft_vocabulary = 0;
  int max_positions = 0;
  float norm_epsilon = 0;
  AttentionShape attention;
  /// One for each layer.
  std::vector<AttentionMask> masks;
  RopeConfig rope;

  /// The target's 0-based layers whose outputs are tapped, in ascending order.
  std::vector<int> tap_layers;
  /// The layers of the target that it was trained for, if it says.
  std::optional<int> target_depth;
  int tap_width = 0;
  std::optional<TapKind> tap_kind;
  /// Whether it shows that its target is Kimi K3, which has two streams to tap.
  bool drafts_for_k3 = false;
  /// Whether each tap is normed before the context projection (`fc_norm`).
  bool norm_taps = false;

  int mask_token = 0;
  /// The block rows that it was trained with, if it says.
  std::optional<int> block_size;
  /// Whether the anchor's row yields the first draft. If not, a block has one more row than drafts.
  bool sample_from_anchor = true;

  float logit_scale = 1;
  /// 0: no Markov head.
  int markov_rank = 0;
  bool confidence_head = false;
  bool confidence_reads_markov = false;

  bool has_reduced_vocabulary() const { return draft_vocabulary < vocabulary; }
  std::optional<int> trained_drafts() const {
    return block_size ? std::optional(*block_size - (sample_from_anchor ? 0 : 1)) : std::nullopt;
  }
  int taps() const { return static_cast<int>(tap_layers.size()); }

  friend bool operator==(const DrafterConfig&, const DrafterConfig&) = default;
};

/// Reads `folder`/config.json. Refuses other architectures, and any setting that changes the maths in a way that
/// this runtime does not implement.
DrafterConfig read_drafter_config(const std::filesystem::path& folder);

}  // namespace dspark
