#include <algorithm>
#include <cmath>

#include "base/mapped_file.h"
#include "model/drafter/drafter_config.h"
#include "model/target/target_config.h"
#include "tests/fuzz/format.h"
#include "tests/support/config_text.h"
#include "tests/support/process.h"

namespace dspark::test {
namespace {

bool is_positive(double value) { return std::isfinite(value) && value > 0; }

std::vector<std::string> drafters() {
  return {published_config(), published_config(R"("rope_parameters": null, "rope_interleave": false, "fc_norm": true,
      "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 4096, "attn_factor": 1.5},
      "aux_hidden_stream": "attn_res", "logit_scale": 0.5, "layer_types": ["full_attention"], "hidden_act": "silu",
      "sliding_window": 128, "use_sliding_window": false, "dflash_config": {"causal": true, "block_size": 7},
      "quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": true})")};
}

void read_drafter(std::string_view input, const ScratchFolder& folder) {
  folder.write("config.json", input);
  const DrafterConfig config = read_drafter_config(folder.path());
  require(std::min({config.hidden, config.mlp, config.layers, config.taps(), config.tap_width,
                    heads_of(config.attention), config.block_size.value_or(1)}) > 0,
          "sizes are positive");
  require(config.mask_token >= 0 && config.mask_token < config.vocabulary, "the mask token is in the vocabulary");
  require(std::ranges::is_sorted(config.tap_layers), "taps ascend");
  const auto* mla = std::get_if<MlaShape>(&config.attention);
  require(2 * std::ssize(config.rope.frequencies) ==
              (mla != nullptr ? mla->rope_dim : std::get<GqaShape>(config.attention).head_dim),
          "each pair has a frequency");
  require(std::ranges::all_of(config.rope.frequencies, is_positive) && is_positive(config.rope.amplitude) &&
              is_positive(config.rope.softmax_scale) && is_positive(config.norm_epsilon),
          "the maths stays finite");
}

std::vector<std::string> targets() {
  return {std::string(MappedFile(source_dir() / "configs/kimi-k3/config.json").text()),
          std::string(MappedFile(source_dir() / "tests/model/data/kimi-linear-48b.json").text())};
}

void read_target(std::string_view input, const ScratchFolder& folder) {
  folder.write("config.json", input);
  const TargetConfig config = read_target_config(folder.path());
  require(std::min({config.hidden, config.mlp, config.depth(), heads_of(config.attention)}) > 0, "sizes are positive");
  require(config.moe.per_token <= config.moe.experts, "a token's experts exist");
  require(std::ranges::all_of(config.end_tokens, [&](int32_t id) { return id >= 0 && id < config.vocabulary; }),
          "end tokens are in the vocabulary");
  require(is_positive(config.norm_epsilon) && config.kda.lower_bound <= 0, "the maths stays finite");
}

const FormatList kFormats{{"drafter_config", drafters, read_drafter}, {"target_config", targets, read_target}};

}  // namespace
}  // namespace dspark::test
