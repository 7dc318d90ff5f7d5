#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <random>

#include "base/error.h"
#include "commands/schedule/scheduler.h"
#include "commands/schedule/simulation.h"
#include "tests/support/files.h"

namespace dspark::test {
namespace {

using testing::HasSubstr;

constexpr int kDrafts = 3;
constexpr int kPrefillRows = 100;

/// A pass takes 10 ms for up to 8 rows, and 2 ms for each further one. A round takes 1 ms.
CostTable bound_by_rows() {
  CostTable costs;
  for (const int batch : {1, 4, 64}) {
    for (int rows = batch; rows <= batch * (1 + kDrafts); rows += batch) {
      costs.push_back({batch, rows, 10.0 + 2 * std::max(rows - 8, 0), rows == batch ? 0.0 : 1.0});
    }
  }
  return costs;
}

void observe(Scheduler& scheduler, int requests, const std::vector<float>& confidence, int verified, int accepted) {
  scheduler.observe(std::vector<Scheduler::Round>(requests, {confidence, verified, accepted}));
}

TEST(Scheduler, VerifiesAsManyDraftsAsPayAtEachBatch) {
  const CostTable costs = bound_by_rows();
  Scheduler scheduler(costs, kDrafts, true);
  observe(scheduler, 64, {0.8F, 0.5F, 0.5F}, 0, 0);
  // A request can expect 1.8, 2.2 or 2.4 tokens. For four, the passes take 11, 19 and 27 ms.
  EXPECT_EQ(scheduler.plan(1, false).admission.drafts, 3);
  EXPECT_EQ(scheduler.plan(4, false).admission.drafts, 4);
  EXPECT_TRUE(scheduler.plan(4, false).drafts);
  EXPECT_FALSE(scheduler.plan(64, false).drafts);
  EXPECT_TRUE(scheduler.plan(2, false).drafts);
}

TEST(Scheduler, SpendsHalfAPercentOfTheTimeOnProbesAndReturnsToDrafting) {
  const CostTable costs{{1, 1, 10, 0}, {1, 4, 12, 3}};
  Scheduler scheduler(costs, kDrafts, true);
  EXPECT_TRUE(scheduler.plan(1, false).drafts);
  observe(scheduler, 1, {0, 0, 0}, 3, 0);
  int probes = 0;
  for (int pass = 0; pass < 1000; ++pass) probes += scheduler.plan(1, false).drafts ? 1 : 0;
  EXPECT_NEAR(probes * 5, 0.005 * 1000 * 10, 6);
  observe(scheduler, 1, {0.9F, 0.9F, 0.9F}, 3, 3);
  EXPECT_TRUE(scheduler.plan(1, false).drafts);
}

TEST(Scheduler, DraftsForANarrowGainOnlyIfNoRequestCanFallOutOfStep) {
  const auto drafts = [](int batch, double gain) {
    // Two tokens a request, against one in 10 ms.
    const CostTable costs{{batch, batch, 10, 0}, {batch, 4 * batch, 20 / (1 + gain), 0}};
    Scheduler scheduler(costs, kDrafts, true);
    observe(scheduler, batch, {0.9999F, 0, 0}, 0, 0);
    return scheduler.plan(batch, false).drafts;
  };
  EXPECT_TRUE(drafts(1, 0.03));
  EXPECT_FALSE(drafts(1, -0.03));
  EXPECT_FALSE(drafts(64, 0.03));
  EXPECT_TRUE(drafts(64, 0.15));
}

TEST(Scheduler, DraftsForADrainingBatchOnlyIfThatSpeedsItsStragglerUp) {
  // Three easy requests and a hard one get 13 tokens in 30 ms, against 4 in 13 ms.
  const CostTable costs{{1, 1, 10, 0}, {1, 4, 12, 3}, {4, 4, 13, 0}, {4, 16, 25, 5}};
  const std::vector<float> easy(kDrafts, 0.999F);
  const std::vector<float> hard(kDrafts, 0);
  for (const bool hard_is_last : {true, false}) {
    Scheduler scheduler(costs, kDrafts, true);
    std::vector<Scheduler::Round> rounds(4, {.confidence = easy, .tokens_left = 50});
    rounds[2] = {.confidence = hard, .tokens_left = hard_is_last ? 60 : 40};
    scheduler.observe(rounds);
    EXPECT_TRUE(scheduler.plan(4, false).drafts);
    EXPECT_EQ(scheduler.plan(4, true).drafts, !hard_is_last);
  }
}

TEST(Scheduler, CalibratesEachPositionThoughOnlyConfidentDraftsAreVerified) {
  const CostTable costs = bound_by_rows();
  for (const bool has_confidence : {true, false}) {
    // With a head, the true odds are these times the confidence's. Without, they are these.
    const std::array<double, kDrafts> factors{3, 1, 0.4};
    Scheduler scheduler(costs, kDrafts, has_confidence);
    std::mt19937 generator(1);
    std::uniform_real_distribution<float> uniform(0.05F, 0.95F);
    for (int round = 0; round < 30'000; ++round) {
      const std::vector<float> confidence{uniform(generator), uniform(generator), uniform(generator)};
      const auto passes = [&](int k) {
        const double odds = factors[k] * (has_confidence ? confidence[k] / (1 - confidence[k]) : 1);
        return std::bernoulli_distribution(odds / (1 + odds))(generator);
      };
      int verified = 0;
      while (verified < kDrafts && confidence[verified] > 0.3F) ++verified;
      int accepted = 0;
      while (accepted < verified && passes(accepted)) ++accepted;
      observe(scheduler, 1, has_confidence ? confidence : std::vector<float>(), verified, accepted);
    }
    const Calibration calibration = scheduler.plan(1, false).admission.calibration;
    for (int k = 0; k < kDrafts; ++k) {
      EXPECT_NEAR(calibration.chance(k, has_confidence ? 0.5F : 1), factors[k] / (1 + factors[k]), 0.02) << k;
    }
  }
}

/// In an easy text every draft is right, and in a hard one none. The drafter knows.
TracedCapture text_of(bool easy, int tokens = 400, int prompt_tokens = 1) {
  Trace trace;
  for (int i = 0; i < tokens; ++i)
    add_round(trace, std::vector(kDrafts, easy ? 0.99F : 0.01F), easy ? kDrafts : 0, kDrafts);
  return {trace, prompt_tokens};
}

TEST(Simulation, FollowsTheAnchorsThatEachWayOfDecodingReaches) {
  const Traces traces{{"easy", text_of(true)}, {"hard", text_of(false)}};
  const CostTable costs{{1, 1, 10, 0}, {1, 4, 16, 4}, {2, 2, 10, 0}, {2, 5, 16, 4}, {2, 8, 36, 4}};
  const ResultJson rows = simulate(traces, costs, kDrafts, true, kPrefillRows);
  ASSERT_EQ(rows.size(), 2);
  EXPECT_DOUBLE_EQ(rows[0]["plain"], 100);
  EXPECT_DOUBLE_EQ(rows[0]["all"], 800 / (500 * 0.020));
  const Traces easy_first{{"a", text_of(true)}, {"b", text_of(true)}, {"c", text_of(false)}, {"d", text_of(false)}};
  EXPECT_NEAR(simulate(easy_first, costs, kDrafts, true, kPrefillRows)[0]["confidence"],
              800 / (100 * 0.020 + 400 * 0.010), 5);
  EXPECT_DOUBLE_EQ(rows[1]["plain"], 200);
  EXPECT_DOUBLE_EQ(rows[1]["all"], 800 / (100 * 0.040 + 300 * 0.020));
  // Each text comes four times. An easy one takes the three rows, beside a hard one. The hard ones' other 1,200 tokens
  // are decoded plainly: in pairs, but for the last 200.
  EXPECT_NEAR(rows[1]["confidence"], 3200 / (400 * 0.020 + (500 + 200) * 0.010), 6);
}

TEST(Simulation, GivesNoDraftsToARequestThatJoinsWhileTheDrafterRests) {
  const auto rate_after_a_hard_text = [](const TracedCapture& next) {
    const Traces traces{{"a", text_of(false, 100)}, {"b", next}, {"c", next}, {"d", next}};
    return simulate(traces, {{1, 1, 10, 0}, {1, 4, 16, 4}}, kDrafts, true, kPrefillRows)[0]["confidence"];
  };
  EXPECT_EQ(rate_after_a_hard_text(text_of(true, 8)), rate_after_a_hard_text(text_of(false, 8)));
}

TEST(Simulation, LeavesAPlaceEmptyForAPassWhenFewRequestsEnd) {
  Traces traces;
  for (int text = 10; text < 46; ++text) {
    for (int position = 0; position < (text == 10 ? 5 : 4); ++position) {
      add_round(traces[std::to_string(text)].rounds, {}, 0, kDrafts);
    }
  }
  // The first place's texts end alone, in passes 5, 10 and 15. So the last text takes passes 17 to 20, not 14 to 17.
  const CostTable costs{{9, 9, 1000, 0}, {9, 36, 1000, 0}};
  EXPECT_DOUBLE_EQ(simulate(traces, costs, kDrafts, false, kPrefillRows)[0]["plain"], (36 * 4 + 1) / 20.0);
}

TEST(Simulation, FillsTheBatchNoFasterThanItsPromptsAreTakenIn) {
  const auto passes = [](int prompt_tokens) {
    const Traces traces{{"a", text_of(false, 10, prompt_tokens)}};
    const CostTable costs{{2, 2, 1000, 0}, {2, 8, 1000, 0}};
    return 8 * 10 / simulate(traces, costs, kDrafts, true, kPrefillRows)[0]["plain"].get<double>();
  };
  // Eight texts go through two places. The second place lags by the passes that a prompt takes.
  EXPECT_DOUBLE_EQ(passes(kPrefillRows / 2), 40);
  EXPECT_DOUBLE_EQ(passes(kPrefillRows), 41);
  // Each text ends before the next one's prompt does.
  EXPECT_DOUBLE_EQ(passes(11 * kPrefillRows), 80);
}

TEST(CostTable, ReadsWhatItWritesInAnyOrderAndNamesWhatIsMissing) {
  const ScratchFolder folder;
  const auto read = [&](const CostTable& costs) {
    return read_costs(folder.write("costs.json", to_text(ResultJson{{"costs", costs_json(costs)}})), kDrafts);
  };
  CostTable costs = bound_by_rows();
  costs[1].verify_ms = 0.1 + 0.2;
  EXPECT_EQ(costs_json(read({costs.rbegin(), costs.rend()})), costs_json(costs));

  const auto refusal = [&](const CostTable& bad) {
    try {
      read(bad);
    } catch (const InputError& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  EXPECT_THAT(refusal({}), HasSubstr("costs is empty"));
  EXPECT_THAT(refusal({{2, 8, 1, 1}}), HasSubstr("for batch 2, costs needs an entry with 2 rows"));
  EXPECT_THAT(refusal({{2, 2, 1, 1}, {2, 7, 1, 1}}), HasSubstr("for 3 drafts one with at least 8"));
  EXPECT_THAT(refusal({{2, 2, 1, 1}, {2, 2, 3, 1}}), HasSubstr("batch 2 with 2 rows twice"));
  EXPECT_THAT(refusal({{2, 1, 1, 1}}), HasSubstr("costs[0].rows is 1"));
  EXPECT_THAT(refusal({{1, 1, 0, 1}}), HasSubstr("costs[0].verify_ms is 0"));
}

}  // namespace
}  // namespace dspark::test
