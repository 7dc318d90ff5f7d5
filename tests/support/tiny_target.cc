#include "tests/support/tiny_target.h"

#include <cmath>
#include <functional>
#include <numeric>

#include "model/target/target_weights.h"
#include "tests/support/config_text.h"
#include "tests/support/devices.h"
#include "tests/support/safetensors_writer.h"

namespace dspark::test {
namespace {

// Every expert is chosen, so that no rounding can change the routing. Tests of routing choose fewer.
constexpr const char* kConfig = R"({
    "model_type": "kimi_linear", "hidden_size": 44, "intermediate_size": 52, "num_hidden_layers": 3,
    "vocab_size": 261, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "attn_res_block_size": 2,
    "hidden_act": "situ", "activation_situ_beta": 4, "activation_situ_linear_beta": 25,
    "num_attention_heads": 3, "q_lora_rank": 20, "kv_lora_rank": 28, "qk_nope_head_dim": 12, "qk_rope_head_dim": 6,
    "v_head_dim": 24, "mla_use_nope": true, "mla_use_output_gate": true,
    "linear_attn_config": {"kda_layers": [1, 3], "full_attn_layers": [2], "num_heads": 5, "head_dim": 16,
                           "gate_lower_bound": -5, "use_full_rank_gate": true},
    "first_k_dense_replace": 1, "num_experts": 4, "num_experts_per_token": 4, "num_shared_experts": 2,
    "moe_intermediate_size": 18, "routed_expert_hidden_size": 30, "latent_moe_use_norm": true})";

TinyTensor random_tensor(const std::string& name, const std::vector<int64_t>& shape) {
  const int64_t count = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  const bool is_norm_weight = name.ends_with("norm.weight");
  const bool keeps_size = shape.size() > 1 && !name.ends_with("embed_tokens.weight");
  const float deviation = is_norm_weight ? 0.2F : keeps_size ? 1 / std::sqrt(static_cast<float>(shape.back())) : 1;
  TinyTensor weight{shape, noise(name, count, deviation)};
  for (float& value : weight.values) value += is_norm_weight ? 1 : name.ends_with("dt_bias") ? -2 : 0;
  return weight;
}

}  // namespace

TinyTarget::TinyTarget(std::string_view changes) : config(with_changes(kConfig, changes)) {
  const ScratchFolder folder;
  const TargetConfig read = read_target_config(folder.write("config.json", config).parent_path());
  for (const WeightSpec& entry : target_weights(read, {read, {}, {}})) {
    for (const Slice& slice : entry.slices) {
      tensors[slice.tensor.name] = random_tensor(slice.tensor.name, slice.stored_shapes().front());
    }
  }
}

SavedTarget::SavedTarget(const TinyTarget& target) {
  folder_.write("config.json", target.config);
  write_checkpoint(path(), encoded(target.tensors), 2);
}

TargetSetup SavedTarget::setup(DeviceKind device) const {
  TargetSetup setup{.decoding = {.keeps_logits = true}, .taps = {{-1, 0, 2}}, .drafts = 7};
  setup.path = path();
  setup.runtime.device = device;
  setup.runtime.max_batch = 4;
  setup.runtime.wanted_cache_tokens = 1024;
  setup.runtime.least_cache_tokens = 256;
  setup.runtime.prefill_rows = 128;
  return setup;
}

}  // namespace dspark::test
