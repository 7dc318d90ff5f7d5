#include "model/layers/attention_shape.h"

#include <fmt/format.h>

#include "model/checkpoint/config_checks.h"

namespace dspark {

MlaShape read_mla_shape(const JsonValue& json) {
  const JsonValue query_rank = json["q_lora_rank"];
  return {.heads = read_int(json["num_attention_heads"], 1, kMaxCount),
          .query_rank = query_rank.present() ? read_int(query_rank, 1, kMaxWidth) : 0,
          .latent_rank = read_int(json["kv_lora_rank"], 1, kMaxHeadWidth),
          .nope_dim = read_int(json["qk_nope_head_dim"], 1, kMaxHeadWidth),
          .rope_dim = read_int(json["qk_rope_head_dim"], 2, kMaxHeadWidth),
          .value_dim = read_int(json["v_head_dim"], 1, kMaxHeadWidth)};
}

GqaShape read_gqa_shape(const JsonValue& json) {
  const int heads = read_int(json["num_attention_heads"], 1, kMaxCount);
  const int usual_dim =
      json["model_type"].text() == "qwen3" ? 128 : read_int(json["hidden_size"], 1, kMaxWidth) / heads;
  const bool bias = json["attention_bias"].boolean_or(false);
  const GqaShape shape{.heads = heads,
                       .kv_heads = read_int_or(json["num_key_value_heads"], heads, 1, heads),
                       .head_dim = read_int_or(json["head_dim"], usual_dim, 2, kMaxHeadWidth),
                       .qk_norm = true,
                       .qkv_bias = bias,
                       .output_bias = bias};
  if (heads % shape.kv_heads != 0)
    json["num_key_value_heads"].reject(fmt::format("must divide num_attention_heads, {}", heads));
  if (shape.head_dim == 0 || shape.head_dim % 2 != 0 || shape.head_dim > kMaxHeadWidth) {
    json["head_dim"].reject(
        fmt::format("must be even, since channels rotate in pairs, and from 2 to {}", kMaxHeadWidth));
  }
  return shape;
}

}  // namespace dspark
