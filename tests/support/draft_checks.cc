#include "tests/support/draft_checks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "tests/support/thread_ranks.h"
#include "tests/support/tolerances.h"

namespace dspark::test {
namespace {

using reference::Matrix;

double largest_difference(std::span<const double> first, std::span<const double> second) {
  if (first.size() != second.size()) return HUGE_VAL;
  double largest = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    if (first[i] == -HUGE_VAL && second[i] == -HUGE_VAL) continue;  // Neither can draft this token.
    const double difference = std::abs(first[i] - second[i]);
    largest = std::isnan(difference) ? HUGE_VAL : std::max(largest, difference);
  }
  return largest;
}

Matrix widened(const std::vector<float>& values, int rows) {
  Matrix matrix(rows, static_cast<int>(values.size()) / rows);
  std::copy_n(values.begin(), matrix.values().size(), matrix.values().begin());
  return matrix;
}

}  // namespace

Prompt::Prompt(const TinyModel& model, int length, int seed)
    : rows(length),
      tap_count(model.keys().taps()),
      tap_width(model.keys().tap_width()),
      anchor((17 + 31 * seed + 7 * length) % model.size("vocab_size")) {
  for (const float value : noise(fmt::format("taps {}", seed), int64_t{rows} * tap_count * tap_width, 1.5F)) {
    values.push_back(to_bf16(value));
  }
}

Taps Prompt::taps(int first, int count) const {
  return {.data = values.data() + int64_t{first} * tap_count * tap_width,
          .rows = count,
          .taps = tap_count,
          .width = tap_width};
}

Matrix Prompt::matrix() const {
  Matrix matrix(rows, tap_count * tap_width);
  std::ranges::transform(values, matrix.values().begin(), [](Bf16 value) { return to_float(value); });
  return matrix;
}

Request open_with(Drafter& drafter, const Prompt& prompt, const RequestOptions& options) {
  Request request = drafter.open(options);
  request.extend(prompt.taps());
  return request;
}

Draft propose_one(Drafter& drafter, const Request& request, int32_t anchor) {
  return drafter.propose(std::array{&request}, std::array{anchor}).at(0);
}

Draft draft_alone(Drafter& drafter, const Prompt& prompt, const RequestOptions& options) {
  return propose_one(drafter, open_with(drafter, prompt, options), prompt.anchor);
}

std::vector<Draft> draft_together(Drafter& drafter, std::span<const Prompt> prompts,
                                  std::span<const RequestOptions> options) {
  std::vector<Request> requests;
  std::vector<const Request*> batch;
  std::vector<int32_t> anchors;
  requests.reserve(prompts.size());
  for (size_t i = 0; i < prompts.size(); ++i) {
    requests.push_back(open_with(drafter, prompts[i], options.empty() ? RequestOptions{} : options[i]));
    batch.push_back(&requests.back());
    anchors.push_back(prompts[i].anchor);
  }
  return drafter.propose(batch, anchors);
}

std::vector<Draft> on_ranks(int ranks, const DrafterSetup& setup,
                            const std::function<std::vector<Draft>(LocalDrafter&)>& work) {
  std::vector<std::vector<Draft>> drafts(ranks);
  run_as_ranks(ranks, [&](Communicator& world) {
    LocalDrafter drafter(setup, world);
    drafts[world.rank()] = work(drafter);
  });
  for (const std::vector<Draft>& of_rank : drafts) {
    for (size_t i = 0; i < drafts[0].size(); ++i) EXPECT_TRUE(identical(of_rank.at(i), drafts[0][i]));
  }
  return drafts[0];
}

double hidden_distance(const Matrix& first, const Matrix& second) {
  if (first.rows() != second.rows() || first.columns() != second.columns()) return HUGE_VAL;
  double largest = 0;
  for (int row = 0; row < first.rows(); ++row) {
    double squares = 0;
    for (int i = 0; i < first.columns(); ++i) squares += std::pow(first[row][i] - second[row][i], 2);
    largest = std::isnan(squares) ? HUGE_VAL : std::max(largest, std::sqrt(squares / first.columns()));
  }
  return largest / kHiddenRmsTolerance;
}

double distance(const reference::Draft& first, const reference::Draft& second) {
  return std::max({largest_difference(first.logits.values(), second.logits.values()) / kLogitTolerance,
                   largest_difference(first.confidence, second.confidence) / kConfidenceTolerance,
                   hidden_distance(first.hidden, second.hidden)});
}

testing::AssertionResult Judge::accepts_logits(const Draft& draft, const Prompt& prompt, int count) const {
  if (std::ssize(draft.tokens) != count) return testing::AssertionFailure() << draft.tokens.size() << " drafts";
  const reference::Draft actual{.confidence = {draft.confidence.begin(), draft.confidence.end()},
                                .logits = widened(draft.logits, count),
                                .hidden = widened(draft.hidden, count)};
  for (const int32_t token : draft.tokens) {
    if (token < 0 || token >= actual.logits.columns()) return testing::AssertionFailure() << "drafted id " << token;
  }
  const reference::Draft expected = reference_.draft(prompt.matrix(), prompt.anchor, count, draft.tokens);
  if (distance(actual, expected) <= 1) return testing::AssertionSuccess();
  return testing::AssertionFailure() << fmt::format(
             "after {} rows, logits are off by {:.3f}, confidences by {:.3f} and hidden states by {:.3f} rms",
             prompt.rows, largest_difference(actual.logits.values(), expected.logits.values()),
             largest_difference(actual.confidence, expected.confidence),
             hidden_distance(actual.hidden, expected.hidden) * kHiddenRmsTolerance);
}

testing::AssertionResult Judge::accepts(const Draft& draft, const Prompt& prompt, int count) const {
  if (testing::AssertionResult result = accepts_logits(draft, prompt, count); !result) return result;
  const Matrix logits = widened(draft.logits, count);
  for (int k = 0; k < count; ++k) {
    if (const auto best = std::ranges::max_element(logits[k]) - logits[k].begin(); best != draft.tokens[k]) {
      return testing::AssertionFailure() << "draft " << k << " is " << draft.tokens[k] << ", but the best is " << best;
    }
  }
  return testing::AssertionSuccess();
}

double Judge::distance_to(const Judge& other, const Prompt& prompt) const {
  const reference::Draft mine = reference_.draft(prompt.matrix(), prompt.anchor, 7);
  return distance(mine, other.reference_.draft(prompt.matrix(), prompt.anchor, 7, mine.tokens));
}

testing::AssertionResult has_probabilities(const Draft& draft, std::span<const float> logits, double temperature) {
  if (draft.probabilities.size() != logits.size()) return testing::AssertionFailure() << "the sizes differ";
  const size_t vocabulary = logits.size() / draft.tokens.size();
  for (size_t k = 0; k < draft.tokens.size(); ++k) {
    const std::span row = logits.subspan(k * vocabulary, vocabulary);
    const std::span actual = std::span(draft.probabilities).subspan(k * vocabulary, vocabulary);
    const auto best = std::ranges::max_element(row);
    std::vector<double> weights(row.begin(), row.end());
    for (double& weight : weights) weight = std::exp((weight - *best) / temperature);
    const double bound = std::reduce(weights.begin(), weights.end()) / kMaxDistributionSize;
    for (size_t token = 0; token < vocabulary; ++token) {
      const bool is_kept = std::abs(weights[token] / bound - 1) < 1e-5 ? actual[token] > 0 : weights[token] >= bound;
      if (!is_kept && std::cmp_not_equal(token, best - row.begin())) weights[token] = 0;
    }
    const double total = std::reduce(weights.begin(), weights.end());
    for (size_t token = 0; token < vocabulary; ++token) {
      if (std::abs(actual[token] - weights[token] / total) <= 1e-5 * weights[token] / total) continue;
      return testing::AssertionFailure() << fmt::format("draft {} gives token {} {}, not {}", k, token, actual[token],
                                                        weights[token] / total);
    }
    if (actual[draft.tokens[k]] == 0) return testing::AssertionFailure() << "draft " << k << " could not be drawn";
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult identical(const Draft& first, const Draft& second) {
  if (first.hidden != second.hidden) return testing::AssertionFailure() << "the hidden states differ";
  if (first.logits != second.logits) return testing::AssertionFailure() << "the logits differ";
  if (first.tokens != second.tokens) return testing::AssertionFailure() << "the tokens differ";
  if (first.confidence != second.confidence) return testing::AssertionFailure() << "the confidences differ";
  if (first.probabilities != second.probabilities) return testing::AssertionFailure() << "the probabilities differ";
  return testing::AssertionSuccess();
}

}  // namespace dspark::test
