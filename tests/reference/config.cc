#include "tests/reference/config.h"

#include <algorithm>

namespace dspark::reference {

JsonValue Config::operator[](std::string_view key) const {
  return json_["dflash_config"][key].or_else(json_[key]).or_else(json_["transformer_layer_config"][key]);
}

int Config::head_dim() const {
  if ((*this)["head_dim"].present()) return size("head_dim");
  return (*this)["model_type"].text() == "qwen3" ? 128 : size("hidden_size") / size("num_attention_heads");
}

int Config::taps() const {
  return static_cast<int>(
      (*this)[is_speculators() ? "aux_hidden_state_layer_ids" : "target_layer_ids"].elements().size());
}

bool Config::has_confidence_head() const {
  return (*this)["enable_confidence_head"].boolean_or((*this)["confidence_head_alpha"].number_or(0, 0, 1e9) > 0);
}

bool Config::samples_from_anchor() const {
  const bool is_dflash = !is_mla() && json_["architectures"].elements().at(0).text() == "DFlashDraftModel";
  return (*this)["sample_from_anchor"].boolean_or(!is_speculators() && !is_dflash);
}

bool Config::slides(int layer) const {
  const JsonValue types = (*this)["layer_types"];
  return types.present() && types.elements().at(layer).text() == "sliding_attention";
}

int Config::first_seen(int layer, int context, int row) const {
  const int first = std::max(context - window_.value_or(context), 0);
  if (!slides(layer)) return first;
  const int window = size("sliding_window");
  return std::max(first, is_speculators() ? context - window : context + row - window + 1);
}

bool Config::is_causal(int layer) const {
  if (is_speculators()) return slides(layer) && !json_["sliding_window_non_causal"].boolean_or(false);
  return json_["is_causal"].or_else(json_["dflash_config"]["causal"]).boolean_or(slides(layer));
}

}  // namespace dspark::reference
