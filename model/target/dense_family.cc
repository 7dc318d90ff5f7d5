#include <nlohmann/json.hpp>

#include "model/checkpoint/config_checks.h"
#include "model/target/families.h"

namespace dspark {

void read_dense_layers(const JsonValue& json, TargetConfig& config) {
  // Qwen's configs state a window's size even when they turn it off.
  refuse_if_true(json, {"use_sliding_window"});
  expect_only(json["hidden_act"], "silu");
  if (json["layer_types"].present()) {
    for (const JsonValue& type : json["layer_types"].elements()) expect_only(type, "full_attention");
  }

  const std::string_view family = json["model_type"].text();
  GqaShape gqa = read_gqa_shape(json);
  gqa.qk_norm = family == "qwen3";
  // No key of Qwen2's says so.
  if (family == "qwen2") {
    gqa.qkv_bias = true;
    gqa.output_bias = false;
  }
  config.attention = gqa;
  config.layers.resize(read_int(json["num_hidden_layers"], 1, kMaxCount));
  config.rope = read_gqa_rope(json, gqa.head_dim, 10000);
  config.attention_epsilon = config.norm_epsilon;
  config.tied_embeddings = json["tie_word_embeddings"].boolean_or(false);
}

}  // namespace dspark
