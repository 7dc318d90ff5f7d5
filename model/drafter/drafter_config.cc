#include "model/drafter/drafter_config.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <functional>

#include "model/checkpoint/config_checks.h"
#include "model/drafter/dialect.h"

namespace dspark {
namespace {

void read_attention(const DrafterJson& json, DrafterConfig& config) {
  const JsonValue& keys = json.layers();
  if (json.dialect() != Dialect::kK3Mla) {
    const GqaShape gqa = read_gqa_shape(keys);
    config.attention = gqa;
    config.rope = read_gqa_rope(keys, gqa.head_dim);
    return;
  }
  const MlaShape mla = read_mla_shape(keys);
  if (mla.query_rank == 0) keys["q_lora_rank"].reject("a drafter's queries must have a latent");
  if (mla.rope_dim % 2 != 0) keys["qk_rope_head_dim"].reject("must be even, since channels rotate in pairs");
  config.attention = mla;
  config.rope = read_mla_rope(keys, mla.nope_dim, mla.rope_dim);
}

/// What a layer of this type sees. speculators anchors a window at the block, and the others at each row.
AttentionMask read_mask(const DrafterJson& json, const std::string& type, const JsonValue& where) {
  const bool is_speculators = json.dialect() == Dialect::kSpeculators;
  const JsonValue causal = json.top()["is_causal"].or_else(json.top()["dflash_config"]["causal"]);
  if (type == "full_attention") {
    if (json.dialect() == Dialect::kK3Mla)
      return {.causal = causal.or_else(json["full_attention_causal"]).boolean_or(false)};
    return {.causal = !is_speculators && causal.boolean_or(false)};
  }
  if (type != "sliding_attention") where.reject(R"(must be "full_attention" or "sliding_attention")");
  if (json.dialect() == Dialect::kDeepSpec)
    where.reject("DeepSpec's masks ignore it, so the drafter was trained without a window");
  if (const JsonValue used = json.layers()["use_sliding_window"]; !used.boolean_or(true))
    used.reject("layer_types has sliding_attention");
  const int window = read_int(json.layers()["sliding_window"], 1, kMaxPositions);
  if (is_speculators) return {.causal = !json["sliding_window_non_causal"].boolean_or(false), .context_window = window};
  return {.causal = causal.boolean_or(true), .sliding_window = window};
}

void read_masks(const DrafterJson& json, DrafterConfig& config) {
  const JsonValue types = json.layers()["layer_types"];
  if (types.present()) {
    for (const JsonValue& type : types.elements()) config.masks.push_back(read_mask(json, type.text(), type));
    // A list with no window says all that there is to say, whatever its length.
    if (std::ranges::all_of(config.masks, [](AttentionMask mask) { return mask.reach() == kNoWindow; }))
      config.masks.assign(config.layers, read_mask(json, "full_attention", types));
    if (std::ssize(config.masks) != config.layers)
      types.reject(fmt::format("must name each of the {} layers", config.layers));
    return;
  }
  // Qwen's configs state a window's size even when they turn it off, as they do by default.
  const JsonValue window = json.layers()["sliding_window"];
  const JsonValue used = json.layers()["use_sliding_window"];
  if (used.boolean_or(json.dialect() == Dialect::kK3Mla && window.present())) {
    used.or_else(window).reject("there is no layer_types to say which layers slide");
  }
  config.masks.assign(config.layers, read_mask(json, "full_attention", types));
}

void read_tap_layers(const DrafterJson& json, DrafterConfig& config) {
  // `num_target_layers` counts the taps for MLA, and the target's layers for GQA.
  const bool is_mla = json.dialect() == Dialect::kK3Mla;
  const JsonValue depth = json[is_mla ? "target_num_hidden_layers" : "num_target_layers"];
  if (depth.present()) config.target_depth = read_int(depth, 1, kMaxCount);

  // -1 is the output of the target's embedding. speculators and vLLM count from there.
  const auto read_ids = [&](const JsonValue& ids, int offset) {
    std::vector<int> layers;
    for (const JsonValue& id : ids.elements()) {
      layers.push_back(read_int(id, offset - 1, offset + config.target_depth.value_or(kMaxCount) - 1) - offset);
    }
    return layers;
  };
  const bool is_speculators = json.dialect() == Dialect::kSpeculators;
  const JsonValue ids = json[is_speculators ? "aux_hidden_state_layer_ids" : "target_layer_ids"];
  config.tap_layers = read_ids(ids, is_speculators ? 1 : 0);
  if (config.tap_layers.empty()) ids.reject("must name at least one layer");
  if (std::ranges::adjacent_find(config.tap_layers, std::greater_equal{}) != config.tap_layers.end()) {
    ids.reject("must be strictly ascending");
  }
  if (const JsonValue vllm = json["eagle_aux_hidden_state_layer_ids"];
      vllm.present() && read_ids(vllm, 1) != config.tap_layers) {
    vllm.reject("vLLM would then tap other layers than the drafter's own list names; remove one of the two");
  }
  if (const JsonValue count = json["num_target_layers"];
      is_mla && count.present() && count.integer(0) != config.taps()) {
    count.reject(fmt::format("target_layer_ids lists {} layers", config.taps()));
  }
}

void read_taps(const DrafterJson& json, DrafterConfig& config) {
  read_tap_layers(json, config);
  config.tap_width = read_int_or(json["target_hidden_size"], config.hidden, 1, kMaxWidth);
  config.norm_taps = json["fc_norm"].boolean_or(false);
  if (const JsonValue stream = json["aux_hidden_stream"]; stream.present()) {
    config.tap_kind = from_name<TapKind>(stream.text());
    if (!config.tap_kind) stream.reject(R"(must be "prefix" or "attn_res")");
  }
  // Kimi K2 has K3's width and vocabulary, but only 61 layers.
  const int depth = config.target_depth.value_or(config.tap_layers.back() + 1);
  const JsonValue verifier = json.top()["speculators_config"]["verifier"]["architectures"];
  config.drafts_for_k3 = (depth > 61 && config.tap_width == 7168 && config.vocabulary == 163840) ||
                         verifier.raw() == nlohmann::json::array({"KimiK3ForConditionalGeneration"});
}

void read_block(const DrafterJson& json, DrafterConfig& config) {
  const Dialect dialect = json.dialect();
  config.mask_token = read_int(json["mask_token_id"], 0, config.vocabulary - 1);
  config.sample_from_anchor =
      json["sample_from_anchor"].boolean_or(dialect != Dialect::kSpeculators && dialect != Dialect::kDflash);
  if (const JsonValue size = json["block_size"]; size.present() || dialect != Dialect::kK3Mla) {
    config.block_size = read_int(size, config.sample_from_anchor ? 1 : 2, kMaxCount);
  }
}

void read_heads(const DrafterJson& json, DrafterConfig& config) {
  config.draft_vocabulary = read_int_or(json["draft_vocab_size"], config.vocabulary, 1, config.vocabulary);
  config.logit_scale = static_cast<float>(json["logit_scale"].number_or(1, 1e-6, 1e6));

  config.markov_rank = read_int_or(json["markov_rank"], 0, 0, kMaxWidth);
  if (config.markov_rank > 0 && json.dialect() == Dialect::kDflash) {
    json["markov_rank"].reject("nothing says which rows give a DFlashDraftModel's drafts under a Markov head");
  }
  if (const JsonValue type = json["markov_head_type"]; config.markov_rank > 0 && type.text_or("vanilla") != "vanilla") {
    type.reject(R"(dspark implements only the "vanilla" Markov head)");
  }

  const bool has_loss = json.dialect() != Dialect::kK3Mla && json["confidence_head_alpha"].number_or(0, 0, 1e9) > 0;
  config.confidence_head = json["enable_confidence_head"].boolean_or(has_loss);
  config.confidence_reads_markov =
      config.confidence_head && config.markov_rank > 0 && json["confidence_head_with_markov"].boolean_or(false);
}

}  // namespace

DrafterConfig read_drafter_config(const std::filesystem::path& folder) {
  const DrafterJson json(folder);
  const JsonValue& sizes = json.layers();
  DrafterConfig config{.hidden = read_int(sizes["hidden_size"], 1, kMaxWidth),
                       .mlp = read_int(sizes["intermediate_size"], 1, kMaxWidth),
                       .layers = read_int(sizes["num_hidden_layers"], 1, kMaxCount),
                       .vocabulary = read_int(sizes["vocab_size"], 1, kMaxVocabulary),
                       .max_positions = read_int(sizes["max_position_embeddings"], 2, kMaxPositions),
                       .norm_epsilon = static_cast<float>(sizes["rms_norm_eps"].number(1e-30, 1))};
  read_attention(json, config);
  read_masks(json, config);
  read_taps(json, config);
  read_block(json, config);
  read_heads(json, config);
  return config;
}

}  // namespace dspark
