#include <fmt/core.h>

#include <cmath>

#include "base/mapped_file.h"
#include "model/target/target_config.h"
#include "tests/support/config_text.h"
#include "tests/support/gqa_config.h"
#include "tests/support/process.h"
#include "tests/support/refusal.h"

namespace dspark::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

constexpr std::array kFamilies{"llama", "qwen2", "qwen3"};

/// Qwen3-8B's sizes, in any family.
TargetConfig dense(const char* family, std::string_view changes = "", const char* generation_config = nullptr) {
  const MappedFile published(source_dir() / "configs/qwen3-8b/config.json");
  const ScratchFolder folder;
  folder.write("config.json",
               with_changes(with_changes(published.text(), fmt::format(R"("model_type": "{}")", family)), changes));
  if (generation_config != nullptr) folder.write("generation_config.json", generation_config);
  return read_target_config(folder.path());
}

GqaShape shape(const char* family, std::string_view changes = "") {
  return std::get<GqaShape>(dense(family, changes).attention);
}

TEST(DenseConfig, ReadsQwen3) {
  const TargetConfig config = dense("qwen3");
  EXPECT_EQ(config.prefix, "");
  EXPECT_THAT((std::array{config.hidden, config.mlp, config.vocabulary, config.max_positions, config.residual_block}),
              ElementsAre(4096, 12288, 151936, 40960, 0));
  EXPECT_EQ(config.layers, std::vector<LayerKind>(36));
  EXPECT_EQ(config.attention_epsilon, 1e-6F);
  EXPECT_DOUBLE_EQ(config.rope.frequencies.at(32), 1e-3);
  EXPECT_DOUBLE_EQ(config.rope.softmax_scale, 1 / std::sqrt(128));
  EXPECT_FALSE(config.rope.interleaved);
}

TEST(DenseConfig, GivesEachFamilyItsNormsAndBiases) {
  constexpr const char* kBiased = R"("attention_bias": true)";
  EXPECT_THAT(shape("llama"), FieldsAre(32, 8, 128, false, false, false));
  EXPECT_THAT(shape("llama", kBiased), FieldsAre(32, 8, 128, false, true, true));
  EXPECT_THAT(shape("qwen3"), FieldsAre(32, 8, 128, true, false, false));
  EXPECT_THAT(shape("qwen3", kBiased), FieldsAre(32, 8, 128, true, true, true));
  for (const char* changes : {"", kBiased, R"("attention_bias": false)"}) {
    EXPECT_THAT(shape("qwen2", changes), FieldsAre(32, 8, 128, false, true, false)) << changes;
  }
}

TEST(DenseConfig, FillsInTheDefaults) {
  for (const char* family : kFamilies) {
    EXPECT_EQ(shape(family, R"("head_dim": null, "hidden_size": 2048)").head_dim,
              std::string_view(family) == "qwen3" ? 128 : 64);
    EXPECT_DOUBLE_EQ(dense(family, R"("rope_theta": null)").rope.frequencies.at(32), 0.01);
    EXPECT_FALSE(dense(family).tied_embeddings);
    EXPECT_TRUE(dense(family, R"("tie_word_embeddings": true)").tied_embeddings);
  }
  EXPECT_EQ(shape("llama", R"("num_key_value_heads": null)").kv_heads, 32);
}

TEST(DenseConfig, IgnoresAWindowThatIsOff) {
  EXPECT_EQ(dense("qwen2", R"("sliding_window": 4096, "max_window_layers": 21)"), dense("qwen2"));
  EXPECT_EQ(dense("qwen3", R"("sliding_window": 4096, "use_sliding_window": false)"), dense("qwen3"));
}

TEST(DenseConfig, StopsAtTheTokensOfBothFiles) {
  EXPECT_THAT(dense("qwen3").end_tokens, ElementsAre(151645));
  EXPECT_THAT(dense("llama", R"("eos_token_id": [5, 6])").end_tokens, ElementsAre(5, 6));
  EXPECT_THAT(dense("qwen3", "", R"({"eos_token_id": [151645, 151643]})").end_tokens, ElementsAre(151645, 151643));
  EXPECT_THAT(dense("llama", R"("eos_token_id": null)", R"({"eos_token_id": 2})").end_tokens, ElementsAre(2));
  EXPECT_THAT(dense("qwen3", "", R"({"temperature": 0.6})").end_tokens, ElementsAre(151645));
  EXPECT_THAT([] { dense("qwen3", "", R"({"eos_token_id": 151936})"); },
              refuses_with("generation_config.json", "eos_token_id"));
  EXPECT_THAT([] { dense("qwen3", "", "{"); }, refuses_with("generation_config.json"));
}

TEST(DenseConfig, RefusesOtherMathsByName) {
  for (const char* family : kFamilies) {
    for (const std::string change : {R"("use_sliding_window": true)", R"("mlp_bias": true)", R"("hidden_act": "gelu")",
                                     R"("layer_types": ["sliding_attention"])", R"("partial_rotary_factor": 0.5)",
                                     R"("rope_scaling": {"rope_type": "dynamic", "factor": 2})",
                                     R"("num_key_value_heads": 5)", R"("model_type": "mistral")"}) {
      const std::string key = change.substr(1, change.find('"', 1) - 1);
      EXPECT_THAT([&] { dense(family, change); }, refuses_with("config.json: " + key)) << family;
    }
  }
}

TEST(DenseConfig, IsNotADrafterThoughThatHasTheSameModelType) {
  for (const Trainer trainer : kTrainers) {
    const ScratchFolder folder;
    folder.write("config.json", gqa_config(trainer));
    EXPECT_THAT([&] { read_target_config(folder.path()); }, refuses_with("drafter.path"));
  }
}

}  // namespace
}  // namespace dspark::test
