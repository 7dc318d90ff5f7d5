#include "model/target/target_config.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "model/checkpoint/config_checks.h"
#include "model/checkpoint/model_folder.h"
#include "model/checkpoint/quantization_config.h"
#include "model/target/families.h"

namespace dspark {
namespace {

void add_end_tokens(const JsonValue& value, TargetConfig& config) {
  if (!value.present()) return;
  for (const JsonValue& id : value.raw().is_array() ? value.elements() : std::vector{value}) {
    const int token = read_int(id, 0, config.vocabulary - 1);
    if (std::ranges::count(config.end_tokens, token) == 0) config.end_tokens.push_back(token);
  }
}

}  // namespace

int TargetConfig::kda_layers(int layer) const {
  return static_cast<int>(std::count_if(layers.begin(), layers.begin() + layer, [](LayerKind l) { return l.kda; }));
}

TargetConfig read_target_config(const std::filesystem::path& folder) {
  const JsonValue outer = read_model_config(folder);
  const std::string type = outer["model_type"].text_or("");
  if (type == "k3_dspark" ||
      outer["target_layer_ids"].or_else(outer["dflash_config"]).or_else(outer["speculators_model_type"]).present()) {
    refuse("{}: this is a drafter, not its target; it belongs in drafter.path", (folder / "config.json").string());
  }
  const bool is_dense = type == "llama" || type == "qwen2" || type == "qwen3";
  if (!is_dense && type != "kimi_k3" && type != "kimi_linear") {
    outer["model_type"].reject(R"(dspark runs only "kimi_k3", "kimi_linear", "llama", "qwen2" and "qwen3" targets)");
  }
  const JsonValue json = type == "kimi_k3" ? outer["text_config"] : outer;
  refuse_foreign_settings(json);
  const QuantMethod quantization = read_quantization_config(outer).method;

  TargetConfig config{
      .prefix = type == "kimi_k3" ? "language_model." : "",
      .hidden = read_int(json["hidden_size"], 1, kMaxWidth),
      .mlp = read_int(json["intermediate_size"], 1, kMaxWidth),
      .vocabulary = read_int(json["vocab_size"], 1, kMaxVocabulary),
      .max_positions = read_int(json["max_position_embeddings"].or_else(json["model_max_length"]), 2, kMaxPositions),
      .norm_epsilon = static_cast<float>(json["rms_norm_eps"].number(1e-30, 1))};
  is_dense ? read_dense_layers(json, config) : read_kimi_layers(json, quantization == QuantMethod::kMxfp4, config);
  add_end_tokens(json["eos_token_id"].or_else(outer["eos_token_id"]), config);
  if (const std::filesystem::path file = folder / "generation_config.json"; !is_missing(file)) {
    add_end_tokens(JsonValue::read(file)["eos_token_id"], config);
  }
  return config;
}

}  // namespace dspark
