#include "kernels/ops/verification.h"

#include <gmock/gmock.h>

#include <array>
#include <random>

#include "tests/kernels/kernel_test.h"
#include "tests/support/goodness_of_fit.h"

namespace dspark::test {
namespace {

using testing::ElementsAre;

class VerificationOps : public KernelTest {
 protected:
  /// Blocks of `rows_each` rows, each ending with a request's anchor and drafts.
  Proposals propose(const std::vector<std::vector<int32_t>>& requests, int rows_each) {
    std::vector<Segment> segments;
    std::vector<int32_t> tokens;
    for (const std::vector<int32_t>& fed : requests) {
      tokens.resize(tokens.size() + rows_each);
      std::ranges::copy_backward(fed, tokens.end());
      const auto end = static_cast<int>(tokens.size());
      segments.push_back({.rows = {end - static_cast<int>(fed.size()), end}, .key = random_bits(7, segments.size())});
    }
    return {{bench().upload(segments).data, segments.size()}, bench().upload(tokens).data, rows_each};
  }

  std::vector<float> softmax(const Grid& logits, float temperature, float top_p) {
    const Matrix<float> out = bench().arena().matrix<float>(logits.rows, logits.cols);
    device().run(Softmax{bench().upload(logits), temperature, top_p, out});
    return bench().read(out);
  }
};

TEST_P(VerificationOps, FindsTheLowestOfTheBestTokensInAShareAndNoPadding) {
  Grid logits(2, 5008, -9);
  logits.at(0, 4000) = logits.at(0, 77) = logits.at(1, 5002) = -2;
  logits.at(0, 5003) = logits.at(1, 5003) = 0;
  const Matrix<Candidate> best = bench().upload<Candidate>({~Candidate{0}, ~Candidate{0}});
  device().run(BestTokens{bench().upload(logits), {1000, 6003}, best.data});
  EXPECT_THAT(bench().read(best), ElementsAre(make_candidate(-2, 1077), make_candidate(-2, 6002)));
}

TEST_P(VerificationOps, GreedyAcceptsUpToTheFirstWrongDraft) {
  const Proposals proposals = propose({{9, 1, 2}, {9, 1, 7}, {9, 7, 2}, {9, 2}, {9}, {}, {9, 1, 2}}, 3);
  std::vector<Candidate> best(21);
  for (int row = 0; row < 21; ++row) best[row] = make_candidate(row == 19 ? NAN : -1, row % 3 + 1);
  const Matrix<VerifyResult> verify_results = bench().arena().matrix<VerifyResult>(1, 7);
  device().run(VerifyGreedy{proposals, bench().upload(best).data, verify_results.data});
  EXPECT_THAT(bench().read(verify_results),
              ElementsAre(make_verify_result(2, 3), make_verify_result(1, 2), make_verify_result(0, 1),
                          make_verify_result(1, 3), make_verify_result(0, 3), kVerifyFailed, kVerifyFailed));
}

TEST_P(VerificationOps, SoftmaxKeepsTheLeastSetThatHoldsTopP) {
  const Grid logits = Grid::noise(1, 3001, 1, 3);
  for (const double top_p : {1.0, 0.9, 0.3, 1e-6}) {
    std::vector<double> weights = logits.values;
    for (double& weight : weights) weight = std::exp(weight / 0.75);
    const auto mass_above = [&](double least) {
      return std::accumulate(weights.begin(), weights.end(), 0.0,
                             [&](double sum, double weight) { return weight > least ? sum + weight : sum; });
    };
    Grid expected(1, logits.cols);
    std::ranges::transform(weights, expected.values.begin(),
                           [&](double w) { return top_p == 1 || mass_above(w) < top_p * mass_above(0) ? w : 0; });
    const double kept = std::reduce(expected.values.begin(), expected.values.end());

    const std::vector<float> actual = softmax(logits, 0.75, static_cast<float>(top_p));
    for (int i = 0; i < logits.cols; ++i) {
      ASSERT_NEAR(actual[i], expected.values[i] / kept, 1e-4 * expected.values[i] / kept) << top_p << ", " << i;
    }
  }
}

TEST_P(VerificationOps, SoftmaxKeepsTiesTogetherAndSpreadsANaN) {
  Grid logits(2, 4, -INFINITY);
  logits.at(0, 1) = logits.at(0, 3) = logits.at(1, 0) = 5;
  logits.at(1, 2) = NAN;
  const auto nan = testing::IsNan();
  EXPECT_THAT(softmax(logits, 1, 0.1), ElementsAre(0, 0.5, 0, 0.5, nan, nan, nan, nan));
}

/// The chances of each token after each other one. Some are 0, as top-p makes the target's.
using Chain = std::array<std::array<float, 3>, 3>;
constexpr Chain kTarget{{{0.5, 0.3, 0.2}, {0.1, 0.6, 0.3}, {0.7, 0, 0.3}}};
constexpr Chain kDrafter{{{0.2, 0.3, 0.5}, {0.4, 0.4, 0.2}, {0.3, 0.3, 0.4}}};
constexpr Chain kGreedyDrafter{{{0, 1, 0}, {0, 0, 1}, {1, 0, 0}}};
constexpr Chain kClaimsNothing{};

class SampledVerification : public VerificationOps {
 protected:
  static constexpr int kDrafts = 3;
  static constexpr int kRounds = 60'000;

  struct Trial {
    double misfit = 0;
    double mean_accepted = 0;
  };

  /// Drafts from `drafter` after token 0, tells the verifier `claimed`, and lets the target complete four tokens. As
  /// under a confidence threshold, a draft of token 1 is the last.
  Trial run(Verification method, const Chain& drafter, const Chain& claimed) {
    std::vector<std::vector<int32_t>> texts(kRounds, {0});
    std::vector<float> p;
    std::vector<float> q;
    for (std::vector<int32_t>& text : texts) {
      while (std::ssize(text) <= kDrafts && text.back() != 1) text.push_back(draw(drafter[text.back()]));
      p.resize(p.size() + 3 * (1 + kDrafts - text.size()), NAN);
      q.resize(p.size(), NAN);
      for (const int32_t token : text) {
        p.insert(p.end(), kTarget[token].begin(), kTarget[token].end());
        q.insert(q.end(), claimed[token].begin(), claimed[token].end());
      }
    }
    const int rows = kRounds * (1 + kDrafts);
    const Matrix<VerifyResult> verify_results = bench().arena().matrix<VerifyResult>(1, kRounds);
    device().run(VerifySampled{method, propose(texts, 1 + kDrafts), bench().upload(p, rows), bench().upload(q, rows),
                               verify_results.data});
    return judge(texts, bench().read(verify_results));
  }

 private:
  int32_t draw(const std::array<float, 3>& chances) {
    return std::discrete_distribution<int32_t>(chances.begin(), chances.end())(generator_);
  }

  Trial judge(std::vector<std::vector<int32_t>>& texts, const std::vector<VerifyResult>& verify_results) {
    Trial trial;
    std::vector<int> counts(81);
    for (int round = 0; round < kRounds; ++round) {
      std::vector<int32_t>& text = texts[round];
      text.resize(1 + accepted_by(verify_results[round]));
      text.push_back(token_of(verify_results[round]));
      while (text.size() < 5) text.push_back(draw(kTarget.at(text.back())));
      ++counts.at(27 * text[1] + 9 * text[2] + 3 * text[3] + text[4]);
      trial.mean_accepted += accepted_by(verify_results[round]) / double{kRounds};
    }
    std::vector<double> chances(81);
    for (int i = 0; i < 81; ++i) {
      chances[i] =
          kTarget[0][i / 27] * kTarget[i / 27][i / 9 % 3] * kTarget[i / 9 % 3][i / 3 % 3] * kTarget[i / 3 % 3][i % 3];
    }
    trial.misfit = misfit(counts, chances);
    return trial;
  }

  std::mt19937 generator_{1};
};

TEST_P(SampledVerification, GivesTheTargetsDistributionUnlessTheRuleIsBroken) {
  for (const Verification method : {Verification::kToken, Verification::kBlock}) {
    SCOPED_TRACE(name_of(method));
    EXPECT_LT(run(method, kDrafter, kDrafter).misfit, kMaxMisfit);
    EXPECT_LT(run(method, kGreedyDrafter, kGreedyDrafter).misfit, kMaxMisfit);
    EXPECT_GT(run(method, kDrafter, kClaimsNothing).misfit, 5 * kMaxMisfit);
    EXPECT_GT(run(method, kDrafter, kTarget).misfit, 5 * kMaxMisfit);
  }
}

TEST_P(SampledVerification, ByBlockAcceptsMore) {
  // The standard error of the difference is below 0.007.
  EXPECT_GT(run(Verification::kBlock, kDrafter, kDrafter).mean_accepted,
            run(Verification::kToken, kDrafter, kDrafter).mean_accepted + 0.03);
}

DSPARK_ON_EACH_KERNEL_SET(VerificationOps);
DSPARK_ON_EACH_KERNEL_SET(SampledVerification);

}  // namespace
}  // namespace dspark::test
