#include "kernels/ops/markov_chain.h"

#include <algorithm>
#include <cmath>

#include "tests/kernels/kernel_test.h"
#include "tests/support/quants.h"

namespace dspark::test {
namespace {

constexpr int kFirstToken = 1000;
constexpr int kKnownTokens = 50;
constexpr float kScale = 0.75F;

class MarkovChainOp : public KernelTest {
 protected:
  /// Request r follows token r % kKnownTokens. The grids are padded beyond `share`.
  MarkovChain make(const Grid& base, const Grid& embedding, const Weight& projection, int share) {
    std::vector<Candidate> previous(base.rows);
    for (int r = 0; r < base.rows; ++r) previous[r] = make_candidate(1, r % kKnownTokens);
    return {.vocabulary = {kFirstToken, kFirstToken + share},
            .base = bench().upload(base),
            .embedding = bench().upload(embedding),
            .projection = projection,
            .scale = kScale,
            .previous = bench().upload(previous).data,
            .best = bench().arena().array<Candidate>(base.rows)};
  }

  std::vector<int32_t> winners(const MarkovChain& op) {
    device().run(op);
    std::vector<int32_t> tokens;
    for (const Candidate best : bench().read<Candidate>({op.best, 1, op.base.rows})) tokens.push_back(token_of(best));
    return tokens;
  }

  std::vector<int32_t> winners_of_base(const Grid& base, int share) {
    return winners(
        make(base, Grid(kKnownTokens, 256), {bench().upload(Grid(base.cols, 256)).data, base.cols, 256}, share));
  }

  void check(int requests, int share, int rank, int step, WeightKind spec = {}) {
    SCOPED_TRACE(testing::Message() << requests << " requests, " << share << " tokens, rank " << rank << ", "
                                    << name_of(spec.format));
    const Grid base = Grid::noise(requests, padded(share), 1);
    const Grid embedding = Grid::noise(kKnownTokens, rank, 2);
    const Grid seen = as_input_of(spec.format, embedding);
    const RandomWeight projection(bench(), spec, padded(share), rank);
    MarkovChain op = make(base, embedding, projection.weight, share);
    op.first_step = step;
    const std::vector<int32_t> tokens = winners(op);
    op.best = bench().arena().array<Candidate>(requests);
    op.logits = bench().arena().matrix<float>(requests, padded(share));
    EXPECT_EQ(winners(op), tokens);

    const std::vector<float> logits = bench().read(op.logits);
    for (int r = 0; r < requests; ++r) {
      const auto row = std::span(logits).subspan(static_cast<size_t>(r) * base.cols, share);
      for (int v = 0; v < share; ++v) {
        ASSERT_NEAR(row[v], kScale * (base.at(r, v) + dot(projection.values.row(v), seen.row(r % kKnownTokens))),
                    sum_slack(spec.format));
      }
      ASSERT_EQ(tokens[r], kFirstToken + (std::ranges::max_element(row) - row.begin()));
    }
  }
};

TEST_P(MarkovChainOp, AddsTheBiasAndTakesTheLargest) {
  for (const int rank : {24, 256}) {
    for (const int requests : {1, 8, 9, 17, 64, 70}) check(requests, 1009, rank, requests % 2);
  }
  for (const int step : {0, 1}) check(3, 40'003, 256, step);
  check(300, 5003, 32, 1);  // each warp takes several tiles
  check(2, 5, 520, 1);
  check(2, 5, 0, 0);
}

TEST_P(MarkovChainOp, TakesAQuantisedProjection) {
  for (const WeightKind spec : {WeightKind{WeightFormat::kFp8, true}, {WeightFormat::kFp8}, {WeightFormat::kInt8}}) {
    for (const int requests : {1, 9, 70}) check(requests, 1009, requests == 9 ? 24 : 256, 0, spec);
    check(2, 40'003, 264, 1, spec);
  }
}

// Far more tiles than stay on the chip, fewer, and more requests than one block takes.
TEST_P(MarkovChainOp, FeedsEachWinnerToTheNextStep) {
  constexpr int kSteps = 4;
  constexpr WeightKind kFp8{WeightFormat::kFp8, true};
  for (const auto& [requests, tokens, spec] : {std::tuple{2, 120'003, WeightKind{}},
                                               {3, 20'000, {}},
                                               {64, 1009, {}},
                                               {70, 200, {}},
                                               {130, 6001, {}},
                                               {1, 160'003, kFp8},
                                               {20, 1009, kFp8},
                                               {70, 200, kFp8}}) {
    const Grid base = Grid::noise(requests * kSteps, padded(tokens), 1);
    const RandomWeight projection(bench(), spec, padded(tokens), 256);
    std::vector<Candidate> chain((1 + kSteps) * requests);
    for (int r = 0; r < requests; ++r) chain[r] = make_candidate(0, r);
    const Matrix<Candidate> resident_chain = bench().upload(chain, 1 + kSteps);
    const Grid embedding = Grid::noise(tokens, 256, 3);
    const Grid seen = as_input_of(spec.format, embedding);
    device().run(MarkovChain{.steps = kSteps,
                             .vocabulary = {0, tokens},
                             .base = bench().upload(base).every(kSteps, 0),
                             .embedding = bench().upload(embedding),
                             .projection = projection.weight,
                             .previous = resident_chain.row(0),
                             .best = resident_chain.row(1)});

    chain = bench().read(resident_chain);
    for (int i = 0; i < kSteps * requests; ++i) {
      const auto logit = [&](int v) {
        return base.at(i % requests * kSteps + i / requests, v) +
               dot(projection.values.row(v), seen.row(token_of(chain[i])));
      };
      double top = -INFINITY;
      for (int v = 0; v < tokens; ++v) top = std::max(top, logit(v));
      ASSERT_NEAR(logit(token_of(chain[i + requests])), top, sum_slack(spec.format))
          << requests << " requests, place " << i;
      ASSERT_NEAR(score_of(chain[i + requests]), top, sum_slack(spec.format)) << requests << " requests, place " << i;
    }
  }
}

TEST_P(MarkovChainOp, BreaksTiesTowardsTheLowestToken) {
  Grid base(2, 4096, -1);
  base.at(0, 4000) = base.at(0, 77) = base.at(0, 2000) = 5;
  base.at(1, 3000) = 0.0;
  base.at(1, 9) = -0.0;
  EXPECT_EQ(winners_of_base(base, 4096), (std::vector{kFirstToken + 77, kFirstToken + 9}));
}

TEST_P(MarkovChainOp, NeverPicksPaddingWhenEveryLogitIsNegative) {
  Grid base(1, 16, 0);
  std::fill_n(base.values.begin(), 11, -3);
  base.at(0, 6) = -2;
  EXPECT_EQ(winners_of_base(base, 11), std::vector{kFirstToken + 6});
}

DSPARK_ON_EACH_KERNEL_SET(MarkovChainOp);

TEST(Candidate, OrdersByScoreAndKeepsBothParts) {
  const std::vector<float> ascending{-INFINITY, -2.5F, -1e-40F, 0, 1e-40F, 3, INFINITY};
  Candidate last = 0;
  for (const float score : ascending) {
    const Candidate candidate = make_candidate(score, 163'839);
    EXPECT_GT(candidate, last);
    EXPECT_EQ(score_of(candidate), score);
    EXPECT_EQ(token_of(candidate), 163'839);
    last = candidate;
  }
  EXPECT_EQ(score_of(make_candidate(-NAN, 0)), INFINITY);
}

}  // namespace
}  // namespace dspark::test
