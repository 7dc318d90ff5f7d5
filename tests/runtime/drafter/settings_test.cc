// A setting that is ignored raises no error and only lowers the acceptance. So each test shows both that the drafter
// follows the reference, and that the reference would have told the difference.

#include <gmock/gmock.h>

#include "tests/support/devices.h"
#include "tests/support/tested_drafter.h"

namespace dspark::test {
namespace {

class DrafterSettings : public OnEachDevice {
 protected:
  static void expect_followed(std::initializer_list<const char*> changes, int context = 60) {
    const Judge unchanged{SavedModel(TinyModel())};
    for (const char* change : changes) {
      const TinyModel model(change);
      const Prompt prompt(model, context);
      TestedDrafter tested(model, GetParam());
      EXPECT_TRUE(tested.drafts_correctly(prompt)) << change;
      EXPECT_GT(tested.judge.distance_to(unchanged, prompt), kPlainlyDifferent) << change;
    }
  }
};

TEST_P(DrafterSettings, Rope) {
  expect_followed({R"("rope_interleave": false)", R"("rope_parameters": {"rope_theta": 300})",
                   R"("rope_parameters": {"rope_type": "default"})"});
}

TEST_P(DrafterSettings, YarnFrequencies) {
  expect_followed(
      {R"("rope_parameters": {"factor": 3})", R"("rope_parameters": {"beta_fast": 2})",
       R"("rope_parameters": {"beta_slow": 4})", R"("rope_parameters": {"original_max_position_embeddings": 512})"},
      150);
}

TEST_P(DrafterSettings, YarnAmplitudeAndSoftmaxScale) {
  expect_followed({R"("rope_parameters": {"attn_factor": 0.75})", R"("rope_parameters": {"mscale": 2.5})",
                   R"("rope_parameters": {"mscale_all_dim": 0})"});
}

TEST_P(DrafterSettings, Norms) { expect_followed({R"("rms_norm_eps": 0.5)", R"("fc_norm": true)"}); }

TEST_P(DrafterSettings, Block) {
  expect_followed({R"("is_causal": true)", R"("sample_from_anchor": false)", R"("mask_token_id": 4)",
                   R"("is_causal": true, "sample_from_anchor": false)"},
                  5);
}

TEST_P(DrafterSettings, Heads) {
  expect_followed({R"("logit_scale": 0.5)", R"("markov_rank": 0)", R"("enable_confidence_head": false)",
                   R"("confidence_head_with_markov": false)"});
}

TEST_P(DrafterSettings, WidthsThatAreMultiplesOfNothing) {
  const TinyModel model(R"("hidden_size": 101, "intermediate_size": 67, "num_attention_heads": 3, "q_lora_rank": 35,
      "kv_lora_rank": 43, "qk_nope_head_dim": 19, "qk_rope_head_dim": 10, "v_head_dim": 21, "markov_rank": 13,
      "target_hidden_size": 29, "fc_norm": true, "rope_interleave": false)");
  EXPECT_TRUE(TestedDrafter(model, GetParam()).drafts_correctly(Prompt(model, 70)));
}

TEST_P(DrafterSettings, TheProPreviewsSettingsWithThePublishedHeadSizes) {
  const TinyModel model(R"("kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
      "num_attention_heads": 3, "markov_rank": 512, "block_size": 5,
      "dflash_config": {"causal": true}, "full_attention_causal": true,
      "rope_parameters": {"rope_theta": 1e6, "factor": 32, "original_max_position_embeddings": 32768, "beta_fast": 32,
                          "mscale_all_dim": 0, "attn_factor": 0.7426255848312643})");
  TestedDrafter tested(model, GetParam());
  for (const Prompt& prompt : {Prompt(model, 4), Prompt(model, 130)}) {
    EXPECT_TRUE(tested.judge.accepts(draft_alone(tested.drafter, prompt), prompt, 5));
  }
}

TEST(DrafterWarnings, NameASettingThatConflictsWithTheCheckpoint) {
  const TinyModel model(R"("block_size": 5, "aux_hidden_stream": "attn_res")");
  const auto warnings = [&](std::optional<int> tokens, std::optional<TapKind> taps) {
    const TestedDrafter tested(model, DeviceKind::kCpu, [&](DrafterSetup& setup) {
      setup.drafter.tokens = tokens;
      setup.drafter.taps = taps;
    });
    return tested.drafter.platform().warnings;
  };
  const auto about = [](const char* key) { return testing::Contains(testing::HasSubstr(key)); };
  EXPECT_THAT(warnings(7, {}), about("block_size"));
  EXPECT_THAT(warnings({}, TapKind::kPrefix), about("attn_res"));
  EXPECT_THAT(warnings(5, TapKind::kAttnRes), testing::Not(testing::AnyOf(about("block_size"), about("attn_res"))));
}

DSPARK_ON_EACH_DEVICE(DrafterSettings);

}  // namespace
}  // namespace dspark::test
