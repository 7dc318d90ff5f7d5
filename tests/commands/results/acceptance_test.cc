#include "commands/results/acceptance.h"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <random>

namespace dspark {
namespace {

constexpr int kDrafts = 7;

/// For each request, the drafts that each of its rounds accepted.
Acceptance tally(const std::vector<std::vector<int>>& requests) {
  Acceptance all;
  for (const std::vector<int>& rounds : requests) {
    Acceptance request;
    for (const int accepted : rounds) request.add_round(accepted);
    all.add_request(request);
  }
  return all;
}

void expect_interval(const Acceptance& acceptance, double middle, double margin) {
  const Interval interval = acceptance.interval(kDrafts).value();
  EXPECT_NEAR(interval.low, middle - margin, 1e-6);
  EXPECT_NEAR(interval.high, middle + margin, 1e-6);
}

TEST(AcceptanceInterval, OfEqualRequestsIsStudentsOverTheirMeans) {
  // The means 2, 3, 3, 3 and 4 have a variance of 1/2. Tables give t at 4 degrees of freedom.
  expect_interval(tally({{0, 4}, {3, 3}, {6, 0}, {1, 5}, {7, 1}}), 4, 2.776445 * std::sqrt(0.5 / 5));
}

TEST(AcceptanceInterval, CountsUnequalRequestsAsFewer) {
  std::vector<std::vector<int>> requests;
  for (int i = 0; i < 4; ++i) requests.insert(requests.end(), {{0}, {2}, {4, 4, 3, 5}});
  // 24 rounds with a mean of 3, so the residuals are -3, -1 and 4. The 12 requests count as 24^2 / (4 * 18) = 8.
  expect_interval(tally(requests), 4, 2.364624 * std::sqrt(4 * (9 + 1 + 16) * 8 / 7.0) / 24);
}

TEST(AcceptanceInterval, TakesTwoRequestsWithRoundsAndStaysWithinWhatCanBe) {
  EXPECT_FALSE(tally({}).interval(kDrafts));
  EXPECT_FALSE(tally({std::vector(49, 3), {}}).interval(kDrafts));
  expect_interval(tally({{0}, {7}}), 4.5, 3.5);
}

TEST(AcceptanceInterval, CoversTheTruthNineteenTimesInTwenty) {
  // A request has its own chance per draft and 1 to 60 rounds. Taking rounds as independent would cover about half.
  constexpr std::array kChances{0.5, 0.6, 0.7, 0.8, 0.9};
  double truth = 1;
  for (const double chance : kChances) {
    for (int i = 1; i <= kDrafts; ++i) truth += std::pow(chance, i) / kChances.size();
  }
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  constexpr int kTrials = 2000;
  int covered = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::vector<std::vector<int>> requests(30);
    for (std::vector<int>& rounds : requests) {
      std::geometric_distribution<int> accepted(1 - kChances[random() % kChances.size()]);
      rounds.resize(1 + random() % 60);
      for (int& round : rounds) round = std::min(accepted(random), kDrafts);
    }
    const Interval interval = tally(requests).interval(kDrafts).value();
    covered += interval.low <= truth && truth <= interval.high ? 1 : 0;
  }
  EXPECT_NEAR(covered, 0.95 * kTrials, 0.015 * kTrials);
}

TEST(RoundTally, BinsByContextAndByTheConfidenceOfDraftsThatWereTested) {
  RoundTally request;
  request.add_round(15, std::array{1.0F, 0.25F, 0.55F}, 1);
  request.add_round(16, std::array{0.9375F, 0.25F, 0.25F}, 3);
  request.add_round(31, {}, 0);
  request.add_round(1024, {}, 2);
  RoundTally all;
  all.add_request(request);
  const ResultJson json = to_json(all, 3);

  ResultJson by_context;
  for (const ResultJson& bin : json["acceptance_by_context"]) {
    by_context.push_back({bin["context"], bin["rounds"], bin["acceptance_length"]});
  }
  EXPECT_EQ(to_text(by_context), "[[[0,16],1,2.0],[[16,32],2,2.5],[[1024,2048],1,3.0]]");
  EXPECT_EQ(json["acceptance_by_confidence"], ResultJson({{{"drafts", 3}, {"confidence", 0.25}, {"accepted", 2 / 3.0}},
                                                          {{"drafts", 2}, {"confidence", 0.96875}, {"accepted", 1}}}));
}

}  // namespace
}  // namespace dspark
