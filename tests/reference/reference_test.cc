#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <complex>

#include "tests/reference/drafter.h"
#include "tests/reference/rope.h"
#include "tests/support/config_text.h"
#include "tests/support/conformance.h"

namespace dspark::test {
namespace {

/// The expected values have five decimals, and the original code's rotation table is fp32.
constexpr double kTolerance = 1e-4;

void expect_values(std::span<const double> actual, const JsonValue& expected) {
  std::vector<double> values;
  for (const JsonValue& value : expected.elements()) values.push_back(value.number(-HUGE_VAL, HUGE_VAL));
  EXPECT_THAT(std::vector(actual.begin(), actual.end()), testing::Pointwise(testing::DoubleNear(kTolerance), values));
}

void expect_case(const std::string& name, const reference::Precision& precision = {}) {
  const ConformanceCase& files = ConformanceCase::named(name);
  const reference::Drafter drafter = files.reference(precision);
  const std::vector<JsonValue> rounds = files.expected()["rounds"].elements();
  for (const JsonValue& round : rounds) {
    SCOPED_TRACE(round["request"].text() + " at " + std::to_string(round["position"].integer(0)));
    const reference::Draft draft = files.draft(drafter, round);
    ASSERT_THAT(draft.tokens, testing::ElementsAreArray(round["drafts"].integers(0)));
    expect_values(draft.confidence, round["confidence"]);
    for (size_t k = 0; k < draft.tokens.size(); ++k) {
      std::vector<double> top;
      for (const int64_t id : round["top_ids"].elements()[k].integers(0)) top.push_back(draft.logits[k][id]);
      expect_values(top, round["top_logits"].elements()[k]);
    }
  }
  const reference::Matrix hidden = files.draft(drafter, rounds.at(0)).hidden;
  for (int k = 0; k < hidden.rows(); ++k) expect_values(hidden[k], files.expected()["final_hidden"].elements().at(k));
}

TEST(Reference, AgreesWithTheOriginalCodeOnMlaSmall) { expect_case("mla-small"); }

TEST(Reference, AgreesWithTheOriginalCodeOnMlaOdd) { expect_case("mla-odd"); }

TEST(Reference, AgreesWithItWhenAbsorbedAndSplitOverRanks) { expect_case("mla-odd", {.ranks = 4}); }

TEST(Reference, AgreesWithDeepSpec) { expect_case("gqa-deepspec"); }

TEST(Reference, AgreesWithSpecForge) { expect_case("gqa-specforge"); }

TEST(Reference, AgreesWithSpeculators) { expect_case("gqa-speculators"); }

TEST(Reference, AgreesWithZlabsDflash) { expect_case("dflash-zlab"); }

// The cases are too short to show YaRN's slow pairs.
TEST(Reference, RotatesAtThePublishedFrequencies) {
  const reference::Rope rotate(reference::Config(JsonValue::parse(published_config(), "config.json")));
  reference::Matrix x(1, 64);
  for (size_t pair = 0; pair < 32; ++pair) x[0][2 * pair] = 1;
  const reference::Matrix turned = rotate(x, std::array{1});
  const auto angle = [&](size_t pair) { return std::atan2(turned[0][2 * pair + 1], turned[0][2 * pair]); };
  EXPECT_NEAR(angle(15), 6.271303377e-3, 1e-12);
  EXPECT_NEAR(angle(20), 6.472429222e-4, 1e-13);
  EXPECT_NEAR(angle(26), 4.752661605e-6, 1e-15);
}

TEST(Reference, RotatesGqaHeadsAsRadixArksDrafterAndLlama3Do) {
  // What position 1 makes of a pair that was (1, 0).
  const auto turned = [](int pair, const char* rope) {
    const std::string text = fmt::format(R"({{"model_type": "qwen3", "head_dim": 64, "rope_scaling": {}}})", rope);
    reference::Matrix x(1, 64);
    x[0][pair] = 1;
    x = reference::Rope(reference::Config(JsonValue::parse(text, "config.json")))(x, std::array{1});
    return std::complex(x[0][pair], x[0][pair + 32]);
  };
  const std::complex<double> yarn = turned(
      24, R"({"rope_type": "yarn", "rope_theta": 1e4, "factor": 16, "original_max_position_embeddings": 65536})");
  EXPECT_NEAR(std::abs(yarn), 1.2772588722, 1e-10);
  EXPECT_NEAR(std::arg(yarn), 7.115384615e-4, 1e-13);
  const std::complex<double> llama = turned(16, R"({"rope_type": "llama3", "rope_theta": 5e5, "factor": 32,
      "original_max_position_embeddings": 8192, "low_freq_factor": 1, "high_freq_factor": 4})");
  EXPECT_NEAR(std::abs(llama), 1, 1e-15);
  EXPECT_NEAR(std::arg(llama), 4.295567966e-4, 1e-13);
}

}  // namespace
}  // namespace dspark::test
