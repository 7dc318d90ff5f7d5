#include <gmock/gmock.h>

#include <cmath>

#include "tests/reference/drafter.h"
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

// The cases are too short to show YaRN's slow pairs.
TEST(Reference, RotatesAtThePublishedFrequencies) {
  const reference::Rope rotate(JsonValue::parse(published_config(), "config.json"));
  reference::Matrix x(1, 64);
  for (size_t pair = 0; pair < 32; ++pair) x[0][2 * pair] = 1;
  const reference::Matrix turned = rotate(x, std::array{1});
  const auto angle = [&](size_t pair) { return std::atan2(turned[0][2 * pair + 1], turned[0][2 * pair]); };
  EXPECT_NEAR(angle(15), 6.271303377e-3, 1e-12);
  EXPECT_NEAR(angle(20), 6.472429222e-4, 1e-13);
  EXPECT_NEAR(angle(26), 4.752661605e-6, 1e-15);
}

}  // namespace
}  // namespace dspark::test
