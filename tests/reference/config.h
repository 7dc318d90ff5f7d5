#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "base/json.h"

namespace dspark::reference {

/// A drafter's config.json in any dialect, read by its published keys. Nothing is checked.
class Config {
 public:
  /// `window` is `drafter.window`.
  explicit Config(JsonValue json, std::optional<int> window = {}) : json_(std::move(json)), window_(window) {}

  /// A key of any kind, wherever the dialect keeps it.
  JsonValue operator[](std::string_view key) const;
  int size(std::string_view key) const { return static_cast<int>((*this)[key].integer(0)); }

  bool is_mla() const { return json_["kv_lora_rank"].present(); }
  int head_dim() const;
  int taps() const;
  int tap_width() const { return size_or("target_hidden_size", size("hidden_size")); }
  int draft_vocabulary() const { return size_or("draft_vocab_size", size("vocab_size")); }
  int markov_rank() const { return size_or("markov_rank", 0); }
  bool has_confidence_head() const;
  bool confidence_reads_markov() const {
    return markov_rank() > 0 && (*this)["confidence_head_with_markov"].boolean_or(false);
  }
  bool samples_from_anchor() const;

  /// The first position that a row of a block sees in a layer, after `context` positions.
  int first_seen(int layer, int context, int row) const;
  bool is_causal(int layer) const;

 private:
  int size_or(std::string_view key, int fallback) const { return (*this)[key].present() ? size(key) : fallback; }
  bool is_speculators() const { return json_["speculators_model_type"].present(); }
  bool slides(int layer) const;

  JsonValue json_;
  std::optional<int> window_;
};

}  // namespace dspark::reference
