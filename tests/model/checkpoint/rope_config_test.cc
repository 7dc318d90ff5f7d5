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

}  // namespace
}  // namespace dspark::test
