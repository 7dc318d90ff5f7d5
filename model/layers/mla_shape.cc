#include "model/layers/mla_shape.h"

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

}  // namespace dspark
