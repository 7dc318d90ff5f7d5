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
constexpr const char* kK3Config = R"({"model_type": "kimi_k3", "text_config": {
    "rms_norm_eps": 0.5, "rope_theta": 7, "rope_interleave": false, "is_causal": true, "hidden_act": "situ"}})";
constexpr const char* kDenseConfig = R"({"model_type": "qwen3", "rms_norm_eps": 0.5, "rope_theta": 7})";

/// Keeps the size of what it multiplies, times `gain`.
TinyTensor matrix(const std::string& name, int64_t out, int64_t in, float gain = 1) {
  return {{out, in}, noise(name, out * in, gain / std::sqrt(static_cast<float>(in)))};
}

TinyTensor norm_weight(const std::string& name, int64_t width) {
  TinyTensor weight{{width}, noise(name, width, 0.2F)};
  for (float& value : weight.values) value += 1;
  return weight;
}

TinyTensor embedding(const std::string& name, const reference::Config& json) {
  const int hidden = json.size("hidden_size");
  return matrix(name, json.size("vocab_size"), hidden, 0.5F * std::sqrt(static_cast<float>(hidden)));
}

TinyTensor lm_head(const std::string& name, int tokens, const reference::Config& json) {
  return matrix(name, tokens, json.size("hidden_size"), 2);
}

/// The tensors whose names begin with `prefix`.
struct Modules {
  std::map<std::string, TinyTensor>& weights;
  std::string prefix;

  Modules under(const std::string& name) const { return {weights, prefix + name + "."}; }
  void add_matrix(const std::string& name, int out, int in, float gain = 1) const {
    weights[prefix + name + ".weight"] = matrix(prefix + name, out, in, gain);
  }
  void add_bias(const std::string& name, int width) const {
    weights[prefix + name + ".bias"] = {{width}, noise(prefix + name + ".bias", width, 0.5F)};
  }
  TinyTensor& add_norm(const std::string& name, int width) const {
    return weights[prefix + name + ".weight"] = norm_weight(prefix + name, width);
  }
};

void add_mla(const Modules& attention, const reference::Config& json) {
  const int hidden = json.size("hidden_size");
  const int heads = json.size("num_attention_heads");
  const int query_rank = json.size("q_lora_rank");
  const int latent_rank = json.size("kv_lora_rank");
  const int nope_dim = json.size("qk_nope_head_dim");
  const int rope_dim = json.size("qk_rope_head_dim");
  const int value_dim = json.size("v_head_dim");
  attention.add_matrix("q_a_proj", query_rank, hidden);
  attention.add_norm("q_a_layernorm", query_rank);
  attention.add_matrix("q_b_proj", heads * (nope_dim + rope_dim), query_rank);
  attention.add_matrix("kv_a_proj_with_mqa", latent_rank + rope_dim, hidden);
  attention.add_norm("kv_a_layernorm", latent_rank);
  attention.add_matrix("kv_b_proj", heads * (nope_dim + value_dim), latent_rank);
  attention.add_matrix("o_proj", hidden, heads * value_dim, 1.5F);
}

void add_gqa(const Modules& attention, const reference::Config& json) {
  const int hidden = json.size("hidden_size");
  const int query_width = json.size("num_attention_heads") * json.head_dim();
  const int key_width = json.size("num_key_value_heads") * json.head_dim();
  attention.add_matrix("q_proj", query_width, hidden);
  attention.add_matrix("k_proj", key_width, hidden);
  attention.add_matrix("v_proj", key_width, hidden);
  attention.add_matrix("o_proj", hidden, query_width);
  // Few keys then take the attention, so that a wrong one shows.
  attention.add_norm("q_norm", json.head_dim()).scale(1.5F);
  attention.add_norm("k_norm", json.head_dim());
  if (!json["attention_bias"].boolean_or(false)) return;
  attention.add_bias("q_proj", query_width);
  attention.add_bias("k_proj", key_width);
  attention.add_bias("v_proj", key_width);
  attention.add_bias("o_proj", hidden);
}

struct TrunkNames {
  const char* context_proj;
  const char* context_norm;
  const char* final_norm;
};

void add_trunk(const Modules& model, const reference::Config& json, const TrunkNames& names) {
  const int hidden = json.size("hidden_size");
  const int mlp = json.size("intermediate_size");
  model.add_matrix(names.context_proj, hidden, json.taps() * json.tap_width());
  model.add_norm(names.context_norm, hidden);
  model.add_norm(names.final_norm, hidden);
  for (int j = 0; json["fc_norm"].boolean_or(false) && j < json.taps(); ++j) {
    model.add_norm(fmt::format("fc_norm.{}", j), json.tap_width());
  }
  for (int l = 0; l < json.size("num_hidden_layers"); ++l) {
    const Modules layer = model.under(fmt::format("layers.{}", l));
    layer.add_norm("input_layernorm", hidden);
    (json.is_mla() ? add_mla : add_gqa)(layer.under("self_attn"), json);
    layer.add_norm("post_attention_layernorm", hidden);
    layer.add_matrix("mlp.gate_proj", mlp, hidden);
    layer.add_matrix("mlp.up_proj", mlp, hidden);
    layer.add_matrix("mlp.down_proj", hidden, mlp, 0.7F);
  }
}

void add_heads(const Modules& model, const reference::Config& json) {
  const int rank = json.markov_rank();
  if (rank > 0) {
    model.add_matrix("markov_head.markov_w1", json.size("vocab_size"), rank, std::sqrt(static_cast<float>(rank)));
    model.add_matrix("markov_head.markov_w2", json.draft_vocabulary(), rank, 1.5F);
  }
  if (json.has_confidence_head()) {
    model.add_matrix("confidence_head.proj", 1, json.size("hidden_size") + (json.confidence_reads_markov() ? rank : 0));
    model.weights["confidence_head.proj.bias"] = {{1}, {0.75F}};
  }
}

}  // namespace

TensorMap encoded(const std::map<std::string, TinyTensor>& weights) {
  TensorMap tensors;
  for (const auto& [name, weight] : weights) tensors[name] = float_tensor(weight.type, weight.shape, weight.values);
  return tensors;
}

std::vector<float> noise(std::string_view seed, int64_t count, float deviation) {
  // The standard fixes the engine's output, but not that of its distributions.
  std::seed_seq sequence(seed.begin(), seed.end());
  std::mt19937 engine(sequence);
  std::vector<float> values(count);
  for (float& value : values) value = deviation * std::sqrt(12.0F) * (static_cast<float>(engine()) * 0x1p-32F - 0.5F);
  return values;
}

void TinyTensor::scale(float factor) {
  for (float& value : values) value *= factor;
}

TinyModel::TinyModel(std::string_view changes)
    : config(with_changes(published_config(kTinyConfig), changes)), target_config(kK3Config) {
  const reference::Config json = keys();
  const Modules modules{drafter, ""};
  add_trunk(modules, json, {"context_proj", "context_norm", "final_norm"});
  add_heads(modules, json);
  drafter["embed_tokens.weight"] = embedding("embed_tokens", json);
  target["language_model.lm_head.weight"] = lm_head("lm_head", json.size("vocab_size"), json);
  target["language_model.model.embed_tokens.weight"] = drafter["embed_tokens.weight"];
}

TinyModel::TinyModel(Trainer trainer, std::string_view changes)
    : config(gqa_config(trainer, changes)), target_config(kDenseConfig) {
  const reference::Config json = keys();
  const Modules modules{drafter, ""};
  add_trunk(modules, json, {"fc", "hidden_norm", "norm"});
  add_heads(modules, json);
  const int vocabulary = json.size("vocab_size");
  const int drafted = json.draft_vocabulary();
  target["lm_head.weight"] = lm_head("lm_head", vocabulary, json);
  target["model.embed_tokens.weight"] = embedding("embed_tokens", json);

  // A drafter's own copies differ from its target's, to show which were read.
  if (trainer == Trainer::kDeepSpec) drafter["embed_tokens.weight"] = embedding("own embed_tokens", json);
  if (trainer == Trainer::kDeepSpec || drafted < vocabulary) {
    drafter["lm_head.weight"] = lm_head("own lm_head", drafted, json);
  }
  // The drafted tokens are spread evenly, up to the last.
  for (int id = 0; drafted < vocabulary && id < drafted; ++id) d2t.push_back((id + 1) * vocabulary / drafted - 1 - id);
}

reference::Config TinyModel::keys() const { return reference::Config(JsonValue::parse(config, "config.json")); }

void TinyModel::silence_lm_head() {
  for (std::map<std::string, TinyTensor>* weights : {&drafter, &target}) {
    for (auto& [name, weight] : *weights) {
      if (name.ends_with("lm_head.weight")) weight.scale(0);
    }
  }
}

void TinyModel::set_bias(const std::vector<float>& bias) {
  std::ranges::fill(drafter.at("markov_head.markov_w1.weight").values, 1);
  TinyTensor& w2 = drafter.at("markov_head.markov_w2.weight");
  w2.scale(0);
  for (size_t id = 0; id < bias.size(); ++id) w2.values[id * w2.shape[1]] = bias[id];
}

SavedModel::SavedModel(const TinyModel& model) {
  folder_.write("drafter/config.json", model.config);
  TensorMap tensors = encoded(model.drafter);
  if (!model.d2t.empty()) tensors["d2t"] = raw_tensor("I64", {std::ssize(model.d2t)}, model.d2t);
  write_checkpoint(drafter(), tensors, model.drafter_shards);
  folder_.write("target/config.json", model.target_config);
  write_checkpoint(target(), encoded(model.target), 2);
}

DrafterSetup SavedModel::setup(DeviceKind device) const {
  return {{.path = drafter(), .target = target(), .inspect = true},
          {.device = device, .max_batch = 4, .wanted_cache_tokens = 2048, .prefill_rows = 256}};
}

}  // namespace dspark::test
