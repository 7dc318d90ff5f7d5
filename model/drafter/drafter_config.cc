#include "model/drafter/drafter_config.h"

#include <algorithm>
#include <functional>
#include <string>

#include "base/error.h"
#include "model/checkpoint/config_checks.h"
#include "model/checkpoint/model_folder.h"
#include "model/checkpoint/quantization_config.h"

namespace dspark {
namespace {

/// Exporters that began with DFlash keep the keys about drafting in a section of that name.
JsonValue drafting_key(const JsonValue& json, std::string_view key) {
  return json[key].or_else(json["dflash_config"][key]);
}

void check_architecture(const JsonValue& json, const std::filesystem::path& file) {
  const JsonValue listed = json["architectures"];
  const std::vector<JsonValue> classes = listed.present() ? listed.elements() : std::vector<JsonValue>{};
  const std::string name = classes.empty() ? json["speculators_model_type"].text_or("") : classes.front().text();
  const auto named = [&](const char* part) { return name.find(part) != std::string::npos; };
  const JsonValue type = json["model_type"];
  const bool says_k3 = type.present() ? type.text() == "k3_dspark" : name == "K3DSparkModel";
  const bool has_gqa =
      !json["kv_lora_rank"].present() && json["head_dim"].or_else(json["transformer_layer_config"]).present();
  if (says_k3 && !has_gqa) return;

  constexpr const char* kSupported = "dspark runs only k3_dspark drafters, with MLA, such as Inferact/Kimi-K3-DSpark";
  if (named("DFlash") || named("dflash")) refuse("{}: this is a DFlash drafter; {}", file.string(), kSupported);
  if (!json["kv_lora_rank"].present() && (says_k3 || named("DSpark") || named("dspark"))) {
    refuse("{}: this is a DSpark drafter with GQA layers; {}", file.string(), kSupported);
  }
  if (type.text_or("") == "kimi_k3" || type.text_or("") == "kimi_linear") {
    refuse("{}: this is a target model, not its drafter; it belongs in target.path", file.string());
  }
  type.reject(kSupported);
}

/// Running without one of these would raise no error, and only lower the acceptance.
void refuse_unimplemented(const JsonValue& json) {
  for (const JsonValue& section : {json, json["dflash_config"]}) {
    refuse_foreign_settings(section);
    for (const char* key : {"mla_use_nope", "mla_use_output_gate", "dspark_bonus_anchor"}) {
      if (section[key].boolean_or(false)) section[key].reject(kUnimplemented);
    }
  }
  for (const char* key : {"n_routed_experts", "num_experts", "num_local_experts", "attn_res_block_size"}) {
    if (json[key].number_or(0, 0, 1e9) != 0) json[key].reject(kUnimplemented);
  }
  read_quantization_config(json);
  if (json["hidden_act"].text_or("silu") != "silu") json["hidden_act"].reject(R"(dspark implements only "silu")");
  if (!json["layer_types"].present()) return;
  for (const JsonValue& type : json["layer_types"].elements()) {
    if (type.text() != "full_attention") type.reject(R"(dspark implements only "full_attention")");
  }
}

MlaShape read_mla(const JsonValue& json) {
  const MlaShape mla = read_mla_shape(json);
  if (mla.query_rank == 0) json["q_lora_rank"].reject("a drafter's queries must have a latent");
  if (mla.rope_dim % 2 != 0) json["qk_rope_head_dim"].reject("must be even, since channels rotate in pairs");
  return mla;
}

void read_taps(const JsonValue& json, DrafterConfig& config) {
  const JsonValue depth = json["target_num_hidden_layers"];
  if (depth.present()) config.target_depth = read_int(depth, 1, kMaxCount);
  const int target_layers = config.target_depth.value_or(kMaxCount);
  const JsonValue ids = drafting_key(json, "target_layer_ids");
  // -1 is the output of the target's embedding.
  for (const JsonValue& id : ids.elements()) config.tap_layers.push_back(read_int(id, -1, target_layers - 1));
  if (config.tap_layers.empty()) ids.reject("must name at least one layer");
  if (std::ranges::adjacent_find(config.tap_layers, std::greater_equal{}) != config.tap_layers.end()) {
    ids.reject("must be strictly ascending");
  }
  if (const JsonValue count = json["num_target_layers"]; count.present() && count.integer(0) != config.taps()) {
    count.reject(fmt::format("target_layer_ids lists {} layers", config.taps()));
  }

  config.tap_width = read_int(json["target_hidden_size"].or_else(json["hidden_size"]), 1, kMaxWidth);
  config.norm_taps = drafting_key(json, "fc_norm").boolean_or(false);
  if (const JsonValue stream = drafting_key(json, "aux_hidden_stream"); stream.present()) {
    config.tap_kind = from_name<TapKind>(stream.text());
    if (!config.tap_kind) stream.reject(R"(must be "prefix" or "attn_res")");
  }
}

void read_block(const JsonValue& json, DrafterConfig& config) {
  config.mask_token = read_int(drafting_key(json, "mask_token_id"), 0, config.vocabulary - 1);
  if (const JsonValue size = drafting_key(json, "block_size"); size.present()) {
    config.block_size = read_int(size, 1, kMaxCount);
  }
  config.sample_from_anchor = drafting_key(json, "sample_from_anchor").boolean_or(true);
  config.causal = json["is_causal"]
                      .or_else(json["dflash_config"]["causal"])
                      .or_else(drafting_key(json, "full_attention_causal"))
                      .boolean_or(false);
}

void read_heads(const JsonValue& json, DrafterConfig& config) {
  if (const JsonValue size = json["draft_vocab_size"]; size.present() && size.integer(0) != config.vocabulary) {
    size.reject(fmt::format("vocab_size is {}, and dspark does not implement a reduced vocabulary", config.vocabulary));
  }
  config.logit_scale = static_cast<float>(json["logit_scale"].number_or(1, 1e-6, 1e6));
  if (const JsonValue rank = drafting_key(json, "markov_rank"); rank.present()) {
    config.markov_rank = read_int(rank, 0, kMaxWidth);
  }
  const JsonValue type = drafting_key(json, "markov_head_type");
  if (config.markov_rank > 0 && type.text_or("vanilla") != "vanilla") {
    type.reject(R"(dspark implements only the "vanilla" Markov head)");
  }
  config.confidence_head = drafting_key(json, "enable_confidence_head").boolean_or(false);
  config.confidence_reads_markov = config.confidence_head && config.markov_rank > 0 &&
                                   drafting_key(json, "confidence_head_with_markov").boolean_or(false);
}

}  // namespace

DrafterConfig read_drafter_config(const std::filesystem::path& folder) {
  const JsonValue json = read_model_config(folder);
  check_architecture(json, folder / "config.json");
  refuse_unimplemented(json);

  DrafterConfig config{.hidden = read_int(json["hidden_size"], 1, kMaxWidth),
                       .mlp = read_int(json["intermediate_size"], 1, kMaxWidth),
                       .layers = read_int(json["num_hidden_layers"], 1, kMaxCount),
                       .vocabulary = read_int(json["vocab_size"], 1, kMaxVocabulary),
                       .max_positions = read_int(json["max_position_embeddings"], 2, kMaxPositions),
                       .norm_epsilon = static_cast<float>(json["rms_norm_eps"].number(1e-30, 1)),
                       .mla = read_mla(json)};
  config.rope = read_rope_config(json, config.mla.nope_dim, config.mla.rope_dim);
  read_taps(json, config);
  read_block(json, config);
  read_heads(json, config);
  return config;
}

}  // namespace dspark
