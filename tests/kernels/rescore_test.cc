#include "kernels/ops/rescore.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/ops/linear.h"
#include "tests/kernels/kernel_test.h"

namespace dspark::test {
namespace {

constexpr int kFirstToken = 1000;
constexpr int kTokens = 3003;
constexpr int kWidth = 520;
constexpr int kRank = 40;
constexpr int kRequests = 8;
constexpr int kLevels = 127;

struct Head {
  Grid hidden = Grid::noise(kRequests, kWidth, 1);
  Grid lm_head = Grid::noise(padded(kTokens), kWidth, 2, 3 / std::sqrt(kWidth));
  Grid embedding = Grid::noise(kRequests, kRank, 3);
  Grid projection = Grid::noise(padded(kTokens), kRank, 4, 1 / std::sqrt(kRank));
  /// Below 1, the errors are understated.
  double honesty = 1;
};

struct Outcome {
  std::vector<int32_t> dense;
  std::vector<int32_t> estimated;
  std::vector<int32_t> certified;
  double rescored_each = 0;
};

class RescoreOp : public KernelTest {
 protected:
  struct Coarse {
    Weight weight;
    Estimated estimated;
  };

  /// A row's runs share one scale.
  Coarse coarsen(const Grid& exact, double honesty) {
    Weight weight{nullptr, exact.rows, exact.cols, 1, WeightFormat::kInt8};
    std::vector<int8_t> quants(static_cast<size_t>(exact.rows) * weight.row_bytes());
    std::vector<ScaleWord> scales(weight.scale_words());
    std::vector<float> errors(exact.rows);
    for (int row = 0; row < exact.rows; ++row) {
      const std::span<const double> values = exact.row(row);
      const auto scale = static_cast<float>(std::max(-std::ranges::min(values), std::ranges::max(values)) / kLevels);
      double squares = 0;
      for (int col = 0; col < exact.cols; ++col) {
        const double code = scale == 0 ? 0 : std::round(values[col] / scale);
        quants[row * weight.row_bytes() + quant_place(weight.format, col)] = static_cast<int8_t>(code);
        scales[weight.scale_index(0, row, col / kScaleRun)] = std::bit_cast<ScaleWord>(scale);
        squares += std::pow(values[col] - code * scale, 2);
      }
      errors[row] =
          static_cast<float>(honesty * (std::sqrt(squares) + exact.cols * 0x1p-22 * std::sqrt(dot(values, values))));
    }
    weight.data = bench().upload(quants).data;
    weight.scales = bench().upload(scales).data;
    return {weight, {bench().upload(exact), bench().upload(errors).data}};
  }

  Outcome run(const Head& head) {
    const Coarse lm_head = coarsen(head.lm_head, head.honesty);
    const Coarse projection = head.projection.cols > 0 ? coarsen(head.projection, head.honesty) : Coarse{};
    const Matrix<Bf16> hidden = bench().upload(head.hidden);
    std::vector<Candidate> previous(kRequests);
    for (int r = 0; r < kRequests; ++r) previous[r] = make_candidate(0, r);
    const Matrix<Candidate> bests = bench().arena().matrix<Candidate>(3, kRequests);
    const auto step = [&](const Weight& head_weight, const Weight& projection_weight, Candidate* best) {
      const Matrix<Bf16> base = bench().poisoned(kRequests, padded(kTokens));
      device().run(Linear{hidden, head_weight, base});
      const MarkovChain op{.first_step = 2,
                           .vocabulary = {kFirstToken, kFirstToken + kTokens},
                           .base = base,
                           .embedding = bench().upload(head.embedding),
                           .projection = projection_weight,
                           .scale = 0.75F,
                           .previous = bench().upload(previous).data,
                           .best = best,
                           .logits = bench().arena().matrix<float>(kRequests, padded(kTokens))};
      device().run(op);
      return op;
    };
    const auto dense = [](Matrix<const Bf16> exact) { return Weight{exact.data, padded(kTokens), exact.cols}; };
    step(dense(lm_head.estimated.exact), dense(projection.estimated.exact), bests.row(0));
    const Matrix<uint64_t> rescored = bench().arena().matrix<uint64_t>(1, 1);
    device().run(Rescore{step(lm_head.weight, projection.weight, bests.row(1)), hidden, lm_head.estimated,
                         projection.estimated, bests.row(2), rescored.data});

    const auto tokens = [&](int row) {
      std::vector<int32_t> found;
      for (const Candidate best : bench().read(bests.row_range({row, row + 1})))
        found.push_back(token_of(best) - kFirstToken);
      return found;
    };
    return {tokens(0), tokens(1), tokens(2), static_cast<double>(bench().read(rescored)[0]) / kRequests};
  }
};

/// Every row is the first with a little noise of its own, so the logits differ by less than the estimates err.
Head nearly_flat() {
  Head head;
  const Grid first = head.lm_head;
  const Grid own = Grid::noise(first.rows, kWidth, 5, 0x1p-10);
  for (size_t i = 0; i < own.values.size(); ++i) {
    head.lm_head.values[i] = to_float(to_bf16(static_cast<float>(first.values[i % kWidth] + own.values[i])));
  }
  for (double& value : head.projection.values) value *= 0x1p-7;
  return head;
}

TEST_P(RescoreOp, FindsTheDenseWinnerAmongAFewTokens) {
  const Outcome outcome = run({});
  EXPECT_EQ(outcome.certified, outcome.dense);
  EXPECT_LT(outcome.rescored_each, kTokens / 100);
}

TEST_P(RescoreOp, CorrectsEstimatesThatPickAnotherToken) {
  Head head = nearly_flat();
  const Outcome outcome = run(head);
  EXPECT_NE(outcome.estimated, outcome.dense);
  EXPECT_EQ(outcome.certified, outcome.dense);
  head.honesty = 0;
  EXPECT_LT(run(head).rescored_each, outcome.rescored_each);
}

TEST_P(RescoreOp, GivesAnExactTieToTheLowestToken) {
  Head head;
  for (const int token : {2900, 77, 1500}) {
    for (int col = 0; col < kWidth; ++col) head.lm_head.at(token, col) = head.hidden.at(0, col) / 16;
    std::fill_n(&head.projection.at(token, 0), kRank, 0.125);
  }
  const Outcome outcome = run(head);
  EXPECT_EQ(outcome.certified[0], 77);
  EXPECT_EQ(outcome.certified, outcome.dense);
}

TEST_P(RescoreOp, ScoresEveryTokenOfFlatLogitsAgain) {
  Head head;
  std::ranges::fill(head.lm_head.values, 0.03125);
  std::ranges::fill(head.projection.values, 0.125);
  const Outcome outcome = run(head);
  EXPECT_EQ(outcome.certified, std::vector(kRequests, 0));
  EXPECT_EQ(outcome.rescored_each, kTokens);
}

// Outliers in a row leave its other values few levels; one in the input multiplies a single weight's error.
TEST_P(RescoreOp, HoldsWithOutlierChannels) {
  Head head;
  for (int token = 0; token < kTokens; ++token) head.lm_head.at(token, 5) *= 256;
  for (int r = 0; r < kRequests; ++r) {
    head.hidden.at(r, 5) = 0;
    head.hidden.at(r, 300) *= r % 2 == 0 ? 64 : 1;
  }
  const Outcome outcome = run(head);
  EXPECT_NE(outcome.estimated, outcome.dense);
  EXPECT_EQ(outcome.certified, outcome.dense);
  head.honesty = 0;
  EXPECT_NE(run(head).certified, outcome.dense);
}

// Cauchy-Schwarz is an equality here: the winner's whole lead lies in what its quantised values round away.
TEST_P(RescoreOp, HoldsWhereTheBoundIsTight) {
  Head head{.hidden = Grid(kRequests, kWidth, 1),
            .lm_head = Grid(padded(kTokens), kWidth),
            .embedding = Grid(kRequests, 0),
            .projection = Grid(padded(kTokens), 0)};
  std::fill_n(&head.lm_head.at(2000, 0), kWidth, 0.4375);
  head.lm_head.at(2000, 0) = kLevels;
  head.lm_head.at(9, 1) = 222;  // against 227
  for (int r = 0; r < kRequests; ++r) head.hidden.at(r, 0) = 0;

  const Outcome outcome = run(head);
  EXPECT_EQ(outcome.estimated[0], 9);
  EXPECT_EQ(outcome.certified[0], 2000);
  head.honesty = 0.95;
  EXPECT_EQ(run(head).certified[0], 9);
}

DSPARK_ON_EACH_KERNEL_SET(RescoreOp);

}  // namespace
}  // namespace dspark::test
