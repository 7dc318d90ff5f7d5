#include "tests/support/tiny_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "base/json.h"
#include "tests/support/config_text.h"
#include "tests/support/safetensors_writer.h"

namespace dspark::test {
namespace {

// No two widths are equal, so that none can stand in for another. YaRN's ramp lies where short contexts show it.
constexpr const char* kTinyConfig = R"(
    "hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2, "num_attention_heads": 4,
    "q_lora_rank": 48, "kv_lora_rank": 64, "qk_nope_head_dim": 24, "qk_rope_head_dim": 32, "v_head_dim": 40,
    "vocab_size": 211, "draft_vocab_size": null, "mask_token_id": 3, "markov_rank": 16,
    "target_hidden_size": 56, "target_layer_ids": [1, 3, 6], "num_target_layers": 3,
    "rope_parameters": {"rope_theta": 100, "factor": 4, "original_max_position_embeddings": 128, "beta_fast": 8})";

// A drafter must take none of these from its target.
constexpr const char* kTargetConfig = R"({"model_type": "kimi_k3", "text_config": {
    "rms_norm_eps": 0.5, "rope_theta": 7, "rope_interleave": false, "is_causal": true, "hidden_act": "situ"}})";

/// Keeps the size of what it multiplies, times `weight`.
Weight matrix(const std::string& name, int64_t out, int64_t in, float weight = 1) {
  return {{out, in}, noise(name, out * in, weight / std::sqrt(static_cast<float>(in)))};
}

Weight norm_weight(const std::string& name, int64_t width) {
  Weight weight{{width}, noise(name, width, 0.2F)};
  for (float& value : weight.values) value += 1;
  return weight;
}

TensorMap encoded(const std::map<std::string, Weight>& weights) {
  TensorMap tensors;
  for (const auto& [name, weight] : weights) tensors[name] = float_tensor(weight.type, weight.shape, weight.values);
  return tensors;
}

}  // namespace

std::vector<float> noise(std::string_view seed, int64_t count, float deviation) {
  // The standard fixes the engine's output, but not that of its distributions.
  std::seed_seq sequence(seed.begin(), seed.end());
  std::mt19937 engine(sequence);
  std::vector<float> values(count);
  for (float& value : values) value = deviation * std::sqrt(12.0F) * (static_cast<float>(engine()) * 0x1p-32F - 0.5F);
  return values;
}

void Weight::scale(float factor) {
  for (float& value : values) value *= factor;
}

int TinyModel::size(const char* key) const {
  return static_cast<int>(JsonValue::parse(config, "config.json")[key].integer(0));
}

TinyModel::TinyModel(std::string_view changes) : config(with_changes(published_config(kTinyConfig), changes)) {
  const JsonValue json = JsonValue::parse(config, "config.json");
  const auto add_matrix = [&](const std::string& name, int out, int in, float weight = 1) {
    drafter[name + ".weight"] = matrix(name, out, in, weight);
  };
  const auto add_norm = [&](const std::string& name, int width) {
    drafter[name + ".weight"] = norm_weight(name, width);
  };
  const int hidden = size("hidden_size");
  const int vocabulary = size("vocab_size");
  const int heads = size("num_attention_heads");
  const int markov_rank = size("markov_rank");

  add_matrix("embed_tokens", vocabulary, hidden, 0.5F * std::sqrt(static_cast<float>(hidden)));
  add_matrix("context_proj", hidden, size("num_target_layers") * size("target_hidden_size"));
  add_norm("context_norm", hidden);
  add_norm("final_norm", hidden);
  for (int j = 0; json["fc_norm"].boolean_or(false) && j < size("num_target_layers"); ++j) {
    add_norm(fmt::format("fc_norm.{}", j), size("target_hidden_size"));
  }
  for (int l = 0; l < size("num_hidden_layers"); ++l) {
    const std::string layer = fmt::format("layers.{}.", l);
    const std::string attention = layer + "self_attn.";
    add_norm(layer + "input_layernorm", hidden);
    add_matrix(attention + "q_a_proj", size("q_lora_rank"), hidden);
    add_norm(attention + "q_a_layernorm", size("q_lora_rank"));
    add_matrix(attention + "q_b_proj", heads * (size("qk_nope_head_dim") + size("qk_rope_head_dim")),
               size("q_lora_rank"));
    add_matrix(attention + "kv_a_proj_with_mqa", size("kv_lora_rank") + size("qk_rope_head_dim"), hidden);
    add_norm(attention + "kv_a_layernorm", size("kv_lora_rank"));
    add_matrix(attention + "kv_b_proj", heads * (size("qk_nope_head_dim") + size("v_head_dim")), size("kv_lora_rank"));
    add_matrix(attention + "o_proj", hidden, heads * size("v_head_dim"), 1.5F);
    add_norm(layer + "post_attention_layernorm", hidden);
    add_matrix(layer + "mlp.gate_proj", size("intermediate_size"), hidden);
    add_matrix(layer + "mlp.up_proj", size("intermediate_size"), hidden);
    add_matrix(layer + "mlp.down_proj", hidden, size("intermediate_size"), 0.7F);
  }
  if (markov_rank > 0) {
    add_matrix("markov_head.markov_w1", vocabulary, markov_rank, std::sqrt(static_cast<float>(markov_rank)));
    add_matrix("markov_head.markov_w2", vocabulary, markov_rank, 1.5F);
  }
  if (json["enable_confidence_head"].boolean()) {
    add_matrix("confidence_head.proj", 1, hidden + (json["confidence_head_with_markov"].boolean() ? markov_rank : 0));
    drafter["confidence_head.proj.bias"] = {{1}, {0.75F}};
  }
  target["language_model.lm_head.weight"] = matrix("lm_head", vocabulary, hidden, 2);
  target["language_model.model.embed_tokens.weight"] = drafter["embed_tokens.weight"];
}

void TinyModel::set_bias(const std::vector<float>& bias) {
  std::ranges::fill(drafter.at("markov_head.markov_w1.weight").values, 1);
  Weight& w2 = drafter.at("markov_head.markov_w2.weight");
  w2.scale(0);
  for (size_t id = 0; id < bias.size(); ++id) w2.values[id * w2.shape[1]] = bias[id];
}

SavedModel::SavedModel(const TinyModel& model) {
  folder_.write("drafter/config.json", model.config);
  write_checkpoint(drafter(), encoded(model.drafter), model.drafter_shards);
  folder_.write("target/config.json", kTargetConfig);
  write_checkpoint(target(), encoded(model.target), 2);
}

DrafterOptions SavedModel::options(DeviceKind device) const {
  return {.path = drafter(),
          .target = target(),
          .device = device,
          .max_batch = 4,
          .wanted_cache_tokens = 2048,
          .prefill_rows = 256,
          .inspect = true};
}

}  // namespace dspark::test
