#include "kernels/ops/verification.h"

#include <gmock/gmock.h>

#include <array>
#include <functional>
#include <random>
#include <set>
#include <tuple>

#include "kernels/cpu/serial_team.h"
#include "kernels/ops/admit_drafts.h"
#include "tests/kernels/kernel_test.h"
#include "tests/support/goodness_of_fit.h"

namespace dspark::test {
namespace {

using testing::ElementsAre;

class VerificationOps : public KernelTest {
 protected:
  /// The most requests in one pass: a distribution takes 8 KB.
  static constexpr int kBatch = 1000;

  /// Blocks of `rows_each` rows, each ending with a request's anchor and drafts.
  Proposals propose(const std::vector<std::vector<int32_t>>& requests, int rows_each, int first_key = 0) {
    std::vector<Segment> segments;
    std::vector<int32_t> tokens;
    for (const std::vector<int32_t>& fed : requests) {
      tokens.resize(tokens.size() + rows_each);
      std::ranges::copy_backward(fed, tokens.end());
      const auto end = static_cast<int>(tokens.size());
      segments.push_back({.rows = {end - static_cast<int>(fed.size()), end},
                          .state = static_cast<int32_t>(segments.size()),
                          .key = random_bits(7, first_key + segments.size())});
    }
    return {{bench().upload(segments).data, segments.size()}, bench().upload(tokens).data};
  }

  std::vector<float> softmax(const Grid& logits, float temperature, Truncation truncation) {
    const Matrix<float> out = bench().arena().matrix<float>(logits.rows, logits.cols);
    device().run(Softmax{bench().upload(logits), temperature, truncation, out});
    return bench().read(out);
  }
};

TEST_P(VerificationOps, FindsTheLowestOfTheBestTokensInAShareAndNoPadding) {
  Grid logits(2, 20'008, -9);
  logits.at(0, 14'000) = logits.at(0, 7777) = logits.at(1, 20'002) = -2;
  logits.at(0, 20'003) = logits.at(1, 20'003) = 0;
  const Matrix<Candidate> best = bench().upload<Candidate>({~Candidate{0}, ~Candidate{0}});
  device().run(BestTokens{bench().upload(logits), {1000, 21'003}, best.data});
  EXPECT_THAT(bench().read(best), ElementsAre(make_candidate(-2, 8777), make_candidate(-2, 21'002)));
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

constexpr std::array kTruncations{Truncation{},
                                  Truncation{.top_k = 2},
                                  Truncation{.top_p = 0.8F},
                                  Truncation{.min_p = 0.3F},
                                  Truncation{3, 0.9F, 0.15F},
                                  Truncation{.top_k = 5000},
                                  Truncation{.top_p = 1e-6F}};

/// In float64, one rule after another.
std::vector<double> chances_of(std::span<const double> logits, double temperature, Truncation truncation) {
  std::vector<double> weights(logits.begin(), logits.end());
  for (double& weight : weights) weight = std::exp(weight / temperature);
  const auto keep_if = [&](const auto& keeps) {
    const std::vector<double> before = weights;
    for (double& weight : weights) weight = keeps(weight, before) ? weight : 0;
  };
  const auto above = [](double least, const std::vector<double>& all) {
    return std::accumulate(all.begin(), all.end(), 0.0,
                           [&](double sum, double w) { return w > least ? sum + w : sum; });
  };
  keep_if([&](double w, const auto& all) {
    return truncation.top_k == 0 ||
           std::ranges::count_if(all, [&](double other) { return other > w; }) < truncation.top_k;
  });
  keep_if([&](double w, const auto& all) {
    return truncation.top_p == 1 || above(w, all) < truncation.top_p * above(0, all);
  });
  const double highest = std::ranges::max(weights);
  keep_if([&](double w, const auto& /*all*/) { return w >= truncation.min_p * highest; });
  const double total = above(0, weights);
  for (double& weight : weights) weight /= total;
  return weights;
}

TEST_P(VerificationOps, SoftmaxAppliesTopKThenTopPThenMinP) {
  const Grid logits = Grid::noise(1, 3001, 1, 3);
  std::vector<Truncation> truncations{{.top_p = 0.3F}, {.top_k = 700}, {400, 0.99F, 1e-4F}};
  truncations.insert(truncations.end(), kTruncations.begin(), kTruncations.end());
  for (size_t t = 0; t < truncations.size(); ++t) {
    const std::vector<double> expected = chances_of(logits.values, 0.75, truncations[t]);
    const std::vector<float> actual = softmax(logits, 0.75, truncations[t]);
    for (int i = 0; i < logits.cols; ++i) ASSERT_NEAR(actual[i], expected[i], 1e-4 * expected[i]) << t << ", " << i;
  }
}

// A GPU's threads then load several logits at once.
TEST_P(VerificationOps, SoftmaxTakesALargeVocabulary) {
  const Grid logits = Grid::noise(1, 20'011, 1, 3);
  const std::vector<double> expected = chances_of(logits.values, 0.75, {});
  const std::vector<float> actual = softmax(logits, 0.75, {});
  for (int i = 0; i < logits.cols; ++i) ASSERT_NEAR(actual[i], expected[i], 1e-4 * expected[i]) << i;
}

/// Takes one path through a verification, and notes how likely that is. A set bit of `path` lets that draft pass.
struct ScriptedRng {
  bool passes(int index, float chance) const {
    const double odds = std::min(double{chance} * leniency, 1.0);
    const bool passed = (path >> index & 1) != 0;
    likelihood *= passed ? odds : 1 - odds;
    asked |= 1 << index;
    return passed;
  }

  int32_t pick(cpu::SerialTeam /*team*/, const float* given, int count) const {
    weights.assign(given, given + count);
    return 0;
  }

  int path = 0;
  /// Above 1, the rule is broken.
  double leniency = 1;
  mutable double likelihood = 1;
  mutable int asked = 0;
  mutable std::vector<double> weights;
};

/// Four tokens, each of which has its own logits for the next, and three drafts after token 0.
class ExactVerification : public VerificationOps {
 protected:
  static constexpr int kDrafts = 3;
  using Drafter = std::array<std::vector<TokenProbability>, 4>;

  /// The largest error in the chance of any text of four tokens, over every draft and every random choice.
  double worst_error(Verification method, Truncation truncation, const Drafter& drafter, double leniency = 1) {
    p_ = softmax(logits_, 0.9F, truncation);
    for (int token = 0; token < 4; ++token) exact_[token] = chances_of(logits_.row(token), 0.9F, truncation);
    errors_.assign(256, 0);
    add_completions({0}, -1);
    const std::function<void(std::vector<int32_t>, double)> draft = [&](std::vector<int32_t> text, double chance) {
      if (std::ssize(text) > kDrafts) {
        for (int path = 0; path < 1 << kDrafts; ++path) verify(method, drafter, text, {path, leniency, chance});
        return;
      }
      const int32_t last = text.back();
      text.push_back(0);
      for (const auto [token, probability] : drafter[last]) {
        text.back() = token;
        draft(text, chance * probability);
      }
    };
    draft({0}, 1);
    return std::max(std::ranges::max(errors_), -std::ranges::min(errors_));
  }

  /// How many of the drafts after the anchor are verified. By default, all.
  std::function<int(const std::vector<int32_t>& text)> admit;
  /// Some tokens are beyond a distribution's support, as those below its bound are.
  const Drafter sampled{{{{0, 0.125}, {1, 0.25}, {2, 0.25}, {3, 0.375}},
                         {{3, 0.5}, {1, 0.5}},
                         {{0, 0.75}, {2, 0.125}, {3, 0.125}},
                         {{2, 1}}}};

 private:
  void verify(Verification method, const Drafter& drafter, std::vector<int32_t> text, const ScriptedRng& rng) {
    std::vector<float> p;
    std::vector<Distribution> q(text.size());
    for (size_t k = 0; k < text.size(); ++k) {
      p.insert(p.end(), &p_[4 * text[k]], &p_[4 * text[k]] + 4);
      q[k].size = static_cast<int32_t>(std::ranges::copy(drafter[text[k]], q[k].entries).out - q[k].entries);
    }
    const Segment segment{.rows = {0, 1 + (admit ? admit(text) : kDrafts)}};
    const VerifySampled op{method, {{&segment, 1}, text.data()}, {p.data(), 1 + kDrafts, 4}, {q.data(), 1, kDrafts}};
    text.resize(1 + accepted_by(op.verify(cpu::SerialTeam{}, 0, rng)));
    // Paths that differ only in throws that were never made are one path.
    if ((rng.path & ~rng.asked) != 0 || rng.likelihood == 0) return;
    const double total = std::reduce(rng.weights.begin(), rng.weights.end());
    text.push_back(0);
    for (; text.back() < 4; ++text.back()) add_completions(text, rng.likelihood * rng.weights[text.back()] / total);
  }

  void add_completions(std::vector<int32_t> text, double chance) {
    if (text.size() == 5) {
      errors_[64 * text[1] + 16 * text[2] + 4 * text[3] + text[4]] += chance;
      return;
    }
    const std::vector<double>& next = exact_[text.back()];
    for (text.push_back(0); text.back() < 4; ++text.back()) add_completions(text, chance * next[text.back()]);
  }

  Grid logits_ = Grid::noise(4, 4, 5);
  std::vector<float> p_;
  std::array<std::vector<double>, 4> exact_;
  std::vector<double> errors_;
};

TEST_P(ExactVerification, GivesTheTargetsDistributionUnlessTheRuleIsBroken) {
  const Drafter greedy{{{{1, 1}}, {{2, 1}}, {{0, 1}}, {{3, 1}}}};
  for (const Verification method : {Verification::kToken, Verification::kBlock}) {
    for (size_t t = 0; t < kTruncations.size(); ++t) {
      SCOPED_TRACE(testing::Message() << name_of(method) << ", truncation " << t);
      EXPECT_LT(worst_error(method, kTruncations[t], sampled), 1e-5);
      EXPECT_LT(worst_error(method, kTruncations[t], greedy), 1e-5);
    }
    EXPECT_GT(worst_error(method, {}, sampled, /*leniency=*/1.05), 1e-4);
  }
}

/// As a confidence head gives them: each from the token before.
std::vector<float> confidences_of(const std::vector<int32_t>& text) {
  constexpr std::array kAfter{0.7F, 0.95F, 0.1F, 0.5F};
  return {kAfter[text[0]], kAfter[text[1]], kAfter[text[2]]};
}

TEST_P(ExactVerification, GivesTheTargetsDistributionWhenDraftsCompeteForRows) {
  // The second request's drafts are worth 0.9, 0.45 and 0.225.
  const Matrix<Piece> pieces = bench().upload<Piece>({{.rows = {0, 4}, .state = 0}, {.rows = {0, 4}, .state = 1}});
  const Matrix<int32_t> row_counts = bench().arena().matrix<int32_t>(1, 2);
  std::set<int> counts;
  for (int budget = 0; budget <= 6; ++budget) {
    const Matrix<Admission> admission = bench().upload<Admission>({{budget, {.odds = {1, 1, 1}}}});
    admit = [&](const std::vector<int32_t>& text) {
      std::vector<float> confidence = confidences_of(text);
      confidence.insert(confidence.end(), {0.9F, 0.5F, 0.5F});
      device().run(AdmitDrafts{{pieces.data, 2}, bench().upload(confidence, 2), admission.data, row_counts.data});
      const int admitted = bench().read(row_counts)[0] - 1;
      if (budget == 4) counts.insert(admitted);
      return admitted;
    };
    for (const Verification method : {Verification::kToken, Verification::kBlock}) {
      EXPECT_LT(worst_error(method, {}, sampled), 1e-5) << name_of(method) << ", " << budget << " rows";
    }
  }
  EXPECT_THAT(counts, ElementsAre(1, 2, 3));
}

TEST_P(ExactVerification, IsBiasedByAScheduleThatLooksAhead) {
  // It takes the count with the most expected tokens a second, where the second row costs nothing beside the first.
  admit = [](const std::vector<int32_t>& text) {
    constexpr std::array kCosts{1.0, 2.0, 2.0, 4.0};
    std::array<double, 4> rates{1};
    double worth = 1;
    double tokens = 1;
    for (int k = 0; k < kDrafts; ++k) rates[k + 1] = (tokens += worth *= confidences_of(text)[k]) / kCosts[k + 1];
    return static_cast<int>(std::ranges::max_element(rates) - rates.begin());
  };
  for (const Verification method : {Verification::kToken, Verification::kBlock}) {
    EXPECT_GT(worst_error(method, {}, sampled), 1e-3) << name_of(method);
  }
}

TEST_P(VerificationOps, AdmitsTheDraftsOfTheHighestWorthAmongThoseOffered) {
  constexpr int kRequests = 300;
  const Calibration calibration{.odds = {1, 2, 0.5F, 1, 3, 1, 0.25F}};
  std::vector<Piece> pieces;
  std::vector<float> confidence(kRequests * 7);
  // Few values, so that many tie.
  for (int i = 0; i < std::ssize(confidence); ++i) confidence[i] = static_cast<float>(random_bits(3, i) % 5) / 4;
  confidence[7] = NAN;
  std::vector<std::tuple<float, int, int>> ranking;
  for (int request = 0; request < kRequests; ++request) {
    const Piece& piece = pieces.emplace_back(Piece{.rows = {0, request % 9}, .state = kRequests - 1 - request});
    float worth = 1;
    for (int k = 0; k + 1 < piece.rows.size(); ++k) {
      ranking.emplace_back(-(worth *= calibration.chance(k, confidence[piece.state * 7 + k])), k, request);
    }
  }
  std::ranges::sort(ranking);
  const Matrix<int32_t> row_counts = bench().arena().matrix<int32_t>(1, kRequests);
  for (const int budget : {0, 1, 200, 600, static_cast<int>(ranking.size())}) {
    std::vector<int32_t> expected(kRequests);
    for (int request = 0; request < kRequests; ++request) expected[request] = request % 9 > 0 ? 1 : 0;
    for (int i = 0; i < budget; ++i) ++expected[std::get<2>(ranking[i])];
    device().run(AdmitDrafts{{bench().upload(pieces).data, kRequests},
                             bench().upload(confidence, kRequests),
                             bench().upload<Admission>({{budget, calibration}}).data,
                             row_counts.data});
    EXPECT_EQ(bench().read(row_counts), expected) << budget;
  }
}

TEST_P(VerificationOps, SoftmaxKeepsTiesTogetherAndSpreadsANaN) {
  Grid logits(2, 4, -INFINITY);
  logits.at(0, 1) = logits.at(0, 3) = logits.at(1, 0) = 5;
  logits.at(1, 2) = NAN;
  const auto nan = testing::IsNan();
  EXPECT_THAT(softmax(logits, 1, {.top_p = 0.1}), ElementsAre(0, 0.5, 0, 0.5, nan, nan, nan, nan));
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
    for (std::vector<int32_t>& text : texts) {
      while (std::ssize(text) <= kDrafts && text.back() != 1) text.push_back(draw(drafter[text.back()]));
    }
    std::vector<Distribution> q(kBatch * kDrafts);
    const Matrix<Distribution> resident_q = bench().upload(q, kBatch);
    const Matrix<VerifyResult> verify_results = bench().arena().matrix<VerifyResult>(1, kRounds);
    for (int first = 0; first < kRounds; first += kBatch) {
      std::vector<float> p;
      for (int r = 0; r < kBatch; ++r) {
        const std::vector<int32_t>& text = texts[first + r];
        p.resize(p.size() + 3 * (1 + kDrafts - text.size()), NAN);
        for (const int32_t token : text) p.insert(p.end(), kTarget[token].begin(), kTarget[token].end());
        for (int k = 0; k + 1 < std::ssize(text); ++k) {
          q[r * kDrafts + k].size = 3;
          for (int i = 0; i < 3; ++i) q[r * kDrafts + k].entries[i] = {i, claimed[text[k]][i]};
        }
      }
      bench().write(resident_q, q);
      device().run(VerifySampled{method, propose({&texts[first], &texts[first] + kBatch}, 1 + kDrafts, first),
                                 bench().upload(p, kBatch * (1 + kDrafts)), resident_q, verify_results.data + first});
    }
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

using CpuVerificationOps = VerificationOps;
INSTANTIATE_TEST_SUITE_P(On, CpuVerificationOps, testing::Values("cpu"));

TEST_P(CpuVerificationOps, PicksTheTokenThatScoringAllOfThemDoes) {
  constexpr int kVocabulary = 2000;
  const Proposals proposals = propose(std::vector(kBatch, std::vector<int32_t>{0}), 1);
  for (const Truncation truncation : {Truncation{}, Truncation{.top_k = 50}}) {
    const std::vector<float> p = softmax(Grid::noise(kBatch, kVocabulary, 1, 3), 1, truncation);
    const Matrix<VerifyResult> verify_results = bench().arena().matrix<VerifyResult>(1, kBatch);
    device().run(VerifySampled{Verification::kToken, proposals, bench().upload(p, kBatch), {}, verify_results.data});
    for (int r = 0; r < kBatch; ++r) {
      const Rng rng{proposals.segments[r].key};
      ASSERT_EQ(token_of(verify_results.data[r]), rng.pick(cpu::SerialTeam{}, &p[r * kVocabulary], kVocabulary)) << r;
    }
  }
}

DSPARK_ON_EACH_KERNEL_SET(VerificationOps);
DSPARK_ON_EACH_KERNEL_SET(ExactVerification);
DSPARK_ON_EACH_KERNEL_SET(SampledVerification);

}  // namespace
}  // namespace dspark::test
