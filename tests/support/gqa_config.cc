#include "tests/support/gqa_config.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <set>

#include "tests/support/config_text.h"

namespace dspark::test {
namespace {

using nlohmann::json;

// No two widths are equal, so that none can stand in for another.
constexpr const char* kCommon = R"({"model_type": "qwen3", "hidden_size": 96, "intermediate_size": 160,
    "num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 24, "vocab_size": 211,
    "max_position_embeddings": 65536, "rms_norm_eps": 1e-6, "rope_theta": 100, "hidden_act": "silu",
    "target_hidden_size": 56, "target_layer_ids": [1, 3, 6], "num_target_layers": 8, "block_size": 7,
    "mask_token_id": 3, "markov_rank": 16, "enable_confidence_head": true, "confidence_head_with_markov": true})";

const char* peculiarities(Trainer trainer) {
  switch (trainer) {
    case Trainer::kSpeculators:
      return R"("architectures": ["DSparkDraftModel"], "speculators_model_type": "dspark", "sample_from_anchor": true,
          "aux_hidden_state_layer_ids": [2, 4, 7], "target_layer_ids": null, "num_target_layers": null)";
    case Trainer::kDeepSpec:
      return R"("architectures": ["Qwen3DSparkModel"])";
    case Trainer::kSpecForge:
      return R"("architectures": ["DSparkDraftModel"])";
    case Trainer::kZlab:
      break;
  }
  return R"("architectures": ["DFlashDraftModel"], "block_size": 8, "markov_rank": null,
      "enable_confidence_head": null, "confidence_head_with_markov": null)";
}

/// The section in which the trainer keeps a key, or "" for the top level.
std::string section_of(Trainer trainer, const std::string& key) {
  const std::set<std::string> drafting{
      "target_layer_ids",       "target_hidden_size",    "mask_token_id",
      "sample_from_anchor",     "draft_vocab_size",      "markov_rank",
      "enable_confidence_head", "confidence_head_alpha", "confidence_head_with_markov"};
  const std::set<std::string> outer{"architectures", "speculators_model_type",     "speculators_config",
                                    "block_size",    "aux_hidden_state_layer_ids", "sliding_window_non_causal"};
  if (outer.contains(key) || trainer == Trainer::kDeepSpec) return "";
  if (trainer == Trainer::kSpeculators) return drafting.contains(key) ? "" : "transformer_layer_config";
  return drafting.contains(key) ? "dflash_config" : "";
}

}  // namespace

std::string gqa_config(Trainer trainer, std::string_view changes) {
  const json flat = json::parse(with_changes(with_changes(kCommon, peculiarities(trainer)), changes));
  json config;
  for (const auto& [key, value] : flat.items()) {
    const std::string section = section_of(trainer, key);
    (section.empty() ? config : config[section])[key].merge_patch(value);
  }
  return config.dump(2);
}

std::string sliding_layers(std::string_view letters, int window) {
  json types;
  for (const char letter : letters) types.push_back(letter == 's' ? "sliding_attention" : "full_attention");
  return fmt::format(R"("num_hidden_layers": {}, "layer_types": {}, "sliding_window": {})", types.size(), types.dump(),
                     window);
}

}  // namespace dspark::test
