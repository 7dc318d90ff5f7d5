#include "model/checkpoint/config_checks.h"

#include <nlohmann/json.hpp>

namespace dspark {

void expect_only(const JsonValue& value, const nlohmann::json& only) {
  if (value.present() && value.raw() != only) value.reject("dspark implements only " + only.dump());
}

void refuse_if_true(const JsonValue& config, std::initializer_list<const char*> flags) {
  for (const char* flag : flags) {
    if (config[flag].boolean_or(false)) config[flag].reject(kUnimplemented);
  }
}

void refuse_if_present(const JsonValue& config, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (config[key].present()) config[key].reject(kUnimplemented);
  }
}

void refuse_foreign_settings(const JsonValue& config) {
  refuse_if_true(config, {"mlp_bias", "mla_use_qk_norm", "use_qk_norm", "mla_scale_q_lora", "mla_scale_kv_lora",
                          "use_swa", "attention_sink_bias", "add_swa_attention_sink_bias"});
  refuse_if_present(
      config, {"attention_multiplier", "query_pre_attn_scalar", "llama_4_scaling", "swa_window_size", "mrope_section"});
  for (const char* limit : {"attn_logit_softcapping", "final_logit_softcapping", "clip_qkv", "swiglu_limit",
                            "attention_chunk_size", "index_topk"}) {
    if (config[limit].number_or(0, 0, 1e9) != 0) config[limit].reject(kUnimplemented);
  }
  for (const char* factor : {"embedding_multiplier", "residual_multiplier", "logits_scaling", "partial_rotary_factor",
                             "attention_value_scale", "input_embedding_scale", "output_multiplier"}) {
    if (config[factor].number_or(1, 0, 1e9) != 1) config[factor].reject(kUnimplemented);
  }
}

}  // namespace dspark
