#include "model/drafter/dialect.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "model/checkpoint/config_checks.h"
#include "model/checkpoint/model_folder.h"
#include "model/checkpoint/quantization_config.h"

namespace dspark {
namespace {

// speculators comes first, since its `architectures` repeat the others' names.
Dialect dialect_of(const JsonValue& json, const std::filesystem::path& file) {
  if (const JsonValue kind = json["speculators_model_type"]; kind.present()) {
    if (kind.text() != "dspark" && kind.text() != "dflash")
      kind.reject(R"(dspark runs only "dspark" and "dflash" drafters)");
    if (!json["kv_lora_rank"].present()) return Dialect::kSpeculators;
  }
  const JsonValue classes = json["architectures"];
  const std::string name = classes.present() && !classes.raw().empty() ? classes.elements().front().text() : "";
  const std::string type = json["model_type"].text_or(name == "K3DSparkModel" ? "k3_dspark" : "");
  if (type == "k3_dspark" && (json["kv_lora_rank"].present() || !json["head_dim"].present())) return Dialect::kK3Mla;
  if (name == "Qwen3DSparkModel") return Dialect::kDeepSpec;
  if (name == "DSparkDraftModel") return Dialect::kSpecForge;
  if (name == "DFlashDraftModel") return Dialect::kDflash;
  if (type == "kimi_k3" || type == "kimi_linear" || name == "LlamaForCausalLM" || name == "Qwen2ForCausalLM" ||
      name == "Qwen3ForCausalLM") {
    refuse("{}: this is a target model, not its drafter; it belongs in target.path", file.string());
  }
  classes.or_else(json["model_type"])
      .reject(
          "dspark runs only K3DSparkModel with MLA, Qwen3DSparkModel, DSparkDraftModel, DFlashDraftModel and "
          "speculators' "
          "dspark and dflash");
}

void refuse_unimplemented_in(const JsonValue& section) {
  refuse_foreign_settings(section);
  refuse_if_true(section, {"mla_use_nope", "mla_use_output_gate", "dspark_bonus_anchor"});
  // Another mapping of rows to drafts, DFlash2's convolutions and candidate selector, and a truncated Markov head.
  refuse_if_present(section, {"shift_label", "conv_kernel_size", "conv_group_size", "selector_rank", "selector_top_k",
                              "dspark_draft_topk"});
  for (const char* key : {"n_routed_experts", "num_experts", "num_local_experts", "attn_res_block_size"}) {
    if (section[key].number_or(0, 0, 1e9) != 0) section[key].reject(kUnimplemented);
  }
  expect_only(section["hidden_act"], "silu");
  expect_only(section["projector_type"], "dspark");
}

}  // namespace

DrafterJson::DrafterJson(const std::filesystem::path& folder)
    : top_(read_model_config(folder)),
      dialect_(dialect_of(top_, folder / "config.json")),
      layers_(dialect_ == Dialect::kSpeculators ? top_["transformer_layer_config"] : top_) {
  refuse_unimplemented();
  if (const std::filesystem::path file = folder / "mask_embedding.pt"; !is_missing(file)) {
    refuse("{}: it would replace the mask token's embedding, which dspark does not implement", file.string());
  }
}

JsonValue DrafterJson::operator[](std::string_view key) const {
  JsonValue outer = top_[key];
  JsonValue inner = top_["dflash_config"][key];
  if (!inner.present()) return outer;
  // The GQA dialects' own code reads the section first. For MLA, vLLM does too, but its trainer does not.
  if (dialect_ == Dialect::kK3Mla && outer.present() && outer.raw() != inner.raw()) {
    inner.reject(fmt::format("the top level's {} differs; remove one of the two", key));
  }
  return inner;
}

void DrafterJson::refuse_unimplemented() const {
  read_quantization_config(top_);
  if (dialect_ != Dialect::kK3Mla) {
    const JsonValue type = layers_["model_type"];
    if (type.text() != "qwen3" && (dialect_ != Dialect::kSpeculators || type.text() != "llama")) {
      type.reject(R"(dspark implements only "qwen3" layers for this drafter)");
    }
  }
  for (const JsonValue& section : {top_, top_["dflash_config"], layers_}) {
    refuse_unimplemented_in(section);
    if (dialect_ == Dialect::kK3Mla) {
      refuse_if_true(section, {"attention_bias", "tie_word_embeddings"});
      continue;
    }
    if (section["attention_mode"].text_or("") == "mla") section["attention_mode"].reject(kUnimplemented);
    for (const char* key : {"is_neox_style", "rope_is_neox_style"}) expect_only(section[key], true);
  }
}

}  // namespace dspark
