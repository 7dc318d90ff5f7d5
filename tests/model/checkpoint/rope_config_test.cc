#include "model/checkpoint/rope_config.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tests/support/config_text.h"
#include "tests/support/refusal.h"

namespace dspark::test {
namespace {

RopeConfig published_rope(std::string_view changes = "") {
  return read_mla_rope(JsonValue::parse(published_config(changes), "config.json"), 128, 64);
}

double plain_frequency(double theta, int pair) { return std::pow(theta, -pair / 32.0); }

TEST(RopeConfig, GivesThePublishedFrequenciesAndScale) {
  const RopeConfig rope = published_rope();
  ASSERT_EQ(rope.frequencies.size(), 32);
  for (const auto& [pair, frequency] : std::map<int, double>{{0, 1},
                                                             {1, 7.131110849e-1},
                                                             {15, 6.271303377e-3},
                                                             {16, 4.078283073e-3},
                                                             {20, 6.472429222e-4},
                                                             {25, 2.544698367e-5},
                                                             {26, 4.752661605e-6},
                                                             {31, 8.764412912e-7}}) {
    EXPECT_NEAR(rope.frequencies[pair], frequency, 1e-9 * frequency) << pair;
  }
  EXPECT_NEAR(rope.softmax_scale, 0.13086079996295, 1e-14);
  EXPECT_EQ(rope.amplitude, 1);
  EXPECT_TRUE(rope.interleaved);
  EXPECT_FALSE(published_rope(R"("rope_interleave": false)").interleaved);
}

TEST(RopeConfig, FillsInYarnsDefaults) {
  const RopeConfig rope = published_rope(
      R"("rope_parameters": {"beta_fast": null, "beta_slow": null, "mscale": null, "mscale_all_dim": null})");
  EXPECT_EQ(rope.frequencies, published_rope().frequencies);
  EXPECT_NEAR(rope.amplitude, 1.34657359028, 1e-11);
  EXPECT_DOUBLE_EQ(rope.softmax_scale, 1 / std::sqrt(192));
}

TEST(RopeConfig, LetsAttnFactorCancelTheAmplitudeAsInTheProPreview) {
  const RopeConfig rope = published_rope(
      R"("rope_parameters": {"rope_theta": 1e6, "mscale_all_dim": 0, "attn_factor": 0.7426255848312643})");
  EXPECT_NEAR(rope.amplitude, 1, 1e-15);
  EXPECT_DOUBLE_EQ(rope.softmax_scale, 1 / std::sqrt(192));
  EXPECT_DOUBLE_EQ(rope.frequencies[1], plain_frequency(1e6, 1)) << "the inner rope_theta overrides the outer";
}

TEST(RopeConfig, IsPlainWithoutScaling) {
  for (const char* changes : {R"("rope_parameters": null)", R"("rope_parameters": {"rope_type": "default"})",
                              R"("rope_parameters": {"factor": 1})"}) {
    const RopeConfig rope = published_rope(changes);
    EXPECT_DOUBLE_EQ(rope.frequencies[20], plain_frequency(50000, 20)) << changes;
    EXPECT_EQ(rope.amplitude, 1) << changes;
    EXPECT_DOUBLE_EQ(rope.softmax_scale, 1 / std::sqrt(192)) << changes;
  }
}

TEST(RopeConfig, StepsWhereTheRampHasNoWidth) {
  const RopeConfig rope = published_rope(R"("rope_parameters": {"original_max_position_embeddings": 6})");
  EXPECT_EQ(rope.frequencies[0], 1);
  EXPECT_DOUBLE_EQ(rope.frequencies[1], plain_frequency(50000, 1) / 32);
}

TEST(RopeConfig, ReadsTheOlderSpelling) {
  const std::string older = R"("rope_scaling": {"type": "yarn", "factor": 32, "mscale_all_dim": 1, "truncate": true,
                                                "original_max_position_embeddings": 32768.0})";
  EXPECT_EQ(published_rope(older + R"(, "rope_parameters": null)"), published_rope());
  EXPECT_EQ(published_rope(older), published_rope());
  EXPECT_THAT([&] { published_rope(older + R"(, "rope_parameters": {"factor": 16})"); },
              refuses_with("rope_scaling", "rope_parameters"));
}

TEST(RopeConfig, RefusesWhatItCannotHonour) {
  for (const auto& [key, value] : std::multimap<std::string, std::string>{{"rope_type", R"("llama3")"},
                                                                          {"rope_type", "null"},
                                                                          {"rope_theta", "1"},
                                                                          {"factor", "null"},
                                                                          {"factor", "0"},
                                                                          {"original_max_position_embeddings", "null"},
                                                                          {"beta_slow", "0"},
                                                                          {"truncate", "false"},
                                                                          {"attention_factor", "1.2"},
                                                                          {"partial_rotary_factor", "0.5"}}) {
    const std::string changes = fmt::format(R"("rope_parameters": {{"{}": {}}})", key, value);
    EXPECT_THAT([&] { published_rope(changes); }, refuses_with("config.json: rope_parameters." + key)) << changes;
  }
  EXPECT_THAT([] { published_rope(R"("rope_theta": null, "rope_parameters": null)"); }, refuses_with("rope_theta"));
}

RopeConfig gqa_rope(std::string_view members) {
  return read_gqa_rope(JsonValue::parse(fmt::format("{{{}}}", members), "config.json"), 64);
}

/// RadixArk's rotation, with more settings.
RopeConfig yarn_with(std::string_view settings) {
  return gqa_rope(fmt::format(R"("rope_parameters": {{{} "rope_type": "yarn", "rope_theta": 10000, "factor": 16,
                                                      "original_max_position_embeddings": 65536}})",
                              settings));
}

TEST(GqaRopeConfig, GivesRadixArksFrequencyAndAmplitudeAndLeavesTheSoftmaxScale) {
  const RopeConfig rope = yarn_with("");
  ASSERT_EQ(rope.frequencies.size(), 32);
  EXPECT_NEAR(rope.frequencies[24], 7.115384615e-4, 1e-13);
  EXPECT_NEAR(rope.amplitude, 1.2772588722, 1e-10);
  EXPECT_EQ(rope.softmax_scale, 0.125);
  EXPECT_FALSE(rope.interleaved);
  EXPECT_EQ(yarn_with(R"("mscale": 1, "mscale_all_dim": 2,)").softmax_scale, 0.125);
}

TEST(GqaRopeConfig, TakesYarnsAmplitudeFromTheFirstRuleThatApplies) {
  const auto m = [](double a) { return 1 + 0.1 * a * std::log(16); };
  EXPECT_EQ(yarn_with(R"("attention_factor": 0.5, "mscale": 3, "mscale_all_dim": 2,)").amplitude, 0.5);
  EXPECT_DOUBLE_EQ(yarn_with(R"("mscale": 3, "mscale_all_dim": 2,)").amplitude, m(3) / m(2));
  EXPECT_DOUBLE_EQ(yarn_with(R"("mscale": 3, "mscale_all_dim": 0,)").amplitude, m(1));
  EXPECT_DOUBLE_EQ(yarn_with(R"("mscale_all_dim": 2,)").amplitude, m(1));
}

TEST(GqaRopeConfig, GivesLlama3sFrequencies) {
  const RopeConfig rope = gqa_rope(R"("rope_theta": 500000, "rope_scaling": {"rope_type": "llama3", "factor": 32,
      "original_max_position_embeddings": 8192, "low_freq_factor": 1, "high_freq_factor": 4})");
  EXPECT_DOUBLE_EQ(rope.frequencies[14], plain_frequency(500000, 14));
  EXPECT_NEAR(rope.frequencies[16], 4.295567966e-4, 1e-13);
  EXPECT_DOUBLE_EQ(rope.frequencies[18], plain_frequency(500000, 18) / 32);
  EXPECT_EQ(rope.amplitude, 1);
}

TEST(GqaRopeConfig, NeverHidesAStatedThetaBehindTheDefault) {
  const auto read = [](const char* scaling) {
    const std::string text =
        fmt::format(R"({{"rope_parameters": {{"rope_theta": 100}}, "rope_scaling": {}}})", scaling);
    return read_gqa_rope(JsonValue::parse(text, "config.json"), 64, 10000);
  };
  EXPECT_DOUBLE_EQ(read("{}").frequencies[5], plain_frequency(100, 5));
  EXPECT_THAT([&] { read(R"({"type": "yarn", "factor": 4, "original_max_position_embeddings": 64})"); },
              refuses_with("rope_parameters.rope_theta", "rope_scaling"));
}

TEST(GqaRopeConfig, PrefersRopeScalingAndTheInnerThetaAndRopeType) {
  const RopeConfig plain = gqa_rope(R"("rope_theta": 100)");
  EXPECT_DOUBLE_EQ(plain.frequencies[5], plain_frequency(100, 5));
  EXPECT_EQ(gqa_rope(R"("rope_theta": 7, "rope_scaling": null, "rope_parameters": {"rope_theta": 100})"), plain);
  EXPECT_EQ(gqa_rope(R"("rope_theta": 100, "rope_scaling": {"rope_type": "default", "type": "yarn"},
                        "rope_parameters": {"rope_type": "yarn", "factor": 4, "rope_theta": 7})"),
            plain);
  EXPECT_EQ(gqa_rope(R"("rope_theta": 10000,
                        "rope_scaling": {"type": "yarn", "factor": 16, "original_max_position_embeddings": 65536})"),
            yarn_with(""));
}

}  // namespace
}  // namespace dspark::test
