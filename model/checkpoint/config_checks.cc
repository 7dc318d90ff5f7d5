#include "model/checkpoint/config_checks.h"

namespace dspark {

void refuse_foreign_settings(const JsonValue& config) {
  for (const char* flag : {"attention_bias", "mlp_bias", "tie_word_embeddings", "mla_use_qk_norm", "use_qk_norm",
                           "mla_scale_q_lora", "mla_scale_kv_lora", "use_sliding_window", "use_swa"}) {
    if (config[flag].boolean_or(false)) config[flag].reject(kUnimplemented);
  }
  for (const char* limit : {"attn_logit_softcapping", "final_logit_softcapping", "clip_qkv", "swiglu_limit",
                            "attention_chunk_size", "index_topk"}) {
    if (config[limit].number_or(0, 0, 1e9) != 0) config[limit].reject(kUnimplemented);
  }
  for (const char* factor :
       {"embedding_multiplier", "residual_multiplier", "logits_scaling", "partial_rotary_factor"}) {
    if (config[factor].number_or(1, 0, 1e9) != 1) config[factor].reject(kUnimplemented);
  }
  for (const char* scale : {"attention_multiplier", "query_pre_attn_scalar", "llama_4_scaling"}) {
    if (config[scale].present()) config[scale].reject(kUnimplemented);
  }
  // Qwen's configs state a window's size even when they turn it off.
  if (config["sliding_window"].present() && config["use_sliding_window"].boolean_or(true)) {
    config["sliding_window"].reject(kUnimplemented);
  }
}

}  // namespace dspark
