#include "commands/results/acceptance.h"

#include <boost/math/distributions/students_t.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace dspark {
namespace {

constexpr double kMillion = 1e6;
/// Shorter contexts share one bin.
constexpr int kFirstContextEnd = 16;

double ratio(int64_t numerator, int64_t denominator) {
  return static_cast<double>(numerator) / static_cast<double>(denominator);
}

int context_end(int context) {
  return std::max(kFirstContextEnd, static_cast<int>(std::bit_ceil(static_cast<unsigned>(context) + 1)));
}

}  // namespace

double margin_of_error(double squared_residuals, double samples) {
  const double error = std::sqrt(std::max(squared_residuals, 0.0) / (1 - 1 / samples));
  return error * quantile(boost::math::students_t(std::max(samples - 1, 1.0)), 0.975);
}

void Acceptance::add_round(int accepted) {
  ++rounds;
  accepted_at.resize(std::max<size_t>(accepted_at.size(), accepted));
  for (int i = 0; i < accepted; ++i) ++accepted_at[i];
}

void Acceptance::add_request(const Acceptance& request) {
  ++requests;
  rounds += request.rounds;
  accepted_at.resize(std::max(accepted_at.size(), request.accepted_at.size()));
  for (size_t i = 0; i < request.accepted_at.size(); ++i) accepted_at[i] += request.accepted_at[i];

  const int64_t drafts = request.accepted_drafts();
  rounds_squared += request.rounds * request.rounds;
  drafts_squared += drafts * drafts;
  rounds_by_drafts += request.rounds * drafts;
}

int64_t Acceptance::accepted_drafts() const { return std::reduce(accepted_at.begin(), accepted_at.end()); }

double Acceptance::length() const { return 1 + ratio(accepted_drafts(), rounds); }

// A request's rounds share a topic and a style, so the independent samples are the requests, and the mean is a ratio of
// two of their sums. Its variance follows from each request's residual, drafts - mean * rounds. Where a few long
// requests hold most rounds, they count as few.
std::optional<Interval> Acceptance::interval(int draft_tokens) const {
  const auto all = static_cast<double>(rounds);
  // These are equal until two requests have rounds.
  if (all * all <= static_cast<double>(rounds_squared)) return std::nullopt;

  const double effective_requests = all * all / static_cast<double>(rounds_squared);
  const double mean = length() - 1;
  const double squared_residuals = static_cast<double>(drafts_squared) -
                                   2 * mean * static_cast<double>(rounds_by_drafts) +
                                   mean * mean * static_cast<double>(rounds_squared);
  const double margin = margin_of_error(squared_residuals, effective_requests) / all;
  return Interval{std::max(length() - margin, 1.0), std::min(length() + margin, 1.0 + draft_tokens)};
}

ResultJson to_json(const Acceptance& acceptance, int draft_tokens) {
  ResultJson length;
  ResultJson by_position;
  if (acceptance.rounds > 0) {
    std::vector<double> shares(draft_tokens);
    std::ranges::transform(acceptance.accepted_at, shares.begin(),
                           [&](int64_t count) { return ratio(count, acceptance.rounds); });
    by_position = shares;
    length = acceptance.length();
  }
  const std::optional<Interval> interval = acceptance.interval(draft_tokens);
  return {{"requests", acceptance.requests},
          {"rounds", acceptance.rounds},
          {"acceptance_length", length},
          {"acceptance_interval", interval ? ResultJson::array({interval->low, interval->high}) : ResultJson()},
          {"acceptance_by_position", by_position}};
}

void RoundTally::add_round(int context, std::span<const float> confidence, int accepted) {
  total.add_round(accepted);
  by_context[context_end(context)].add_round(accepted);
  // A confidence is a draft's chance if those before it are accepted, so drafts after the first wrong one test nothing.
  for (int i = 0; i <= accepted && i < std::ssize(confidence); ++i) {
    const double chance = std::fmin(std::fmax(confidence[i], 0.0F), 1.0F);
    const size_t bins = by_confidence.size();
    ConfidenceBin& bin = by_confidence[std::min(static_cast<size_t>(chance * static_cast<double>(bins)), bins - 1)];
    ++bin.drafts;
    bin.accepted += i < accepted ? 1 : 0;
    bin.confidence_millionths += std::llround(chance * kMillion);
  }
}

void RoundTally::add_request(const RoundTally& request) {
  total.add_request(request.total);
  for (const auto& [end, rounds] : request.by_context) by_context[end].add_request(rounds);
  for (size_t i = 0; i < by_confidence.size(); ++i) {
    by_confidence[i].drafts += request.by_confidence[i].drafts;
    by_confidence[i].accepted += request.by_confidence[i].accepted;
    by_confidence[i].confidence_millionths += request.by_confidence[i].confidence_millionths;
  }
}

ResultJson to_json(const RoundTally& tally, int draft_tokens) {
  ResultJson by_context = ResultJson::array();
  for (const auto& [end, rounds] : tally.by_context) {
    by_context.push_back({{"context", to_json(Range{end == kFirstContextEnd ? 0 : end / 2, end})}});
    by_context.back().update(to_json(rounds, draft_tokens));
  }
  ResultJson by_confidence = ResultJson::array();
  for (const RoundTally::ConfidenceBin& bin : tally.by_confidence) {
    if (bin.drafts == 0) continue;
    by_confidence.push_back({{"drafts", bin.drafts},
                             {"confidence", ratio(bin.confidence_millionths, bin.drafts) / kMillion},
                             {"accepted", ratio(bin.accepted, bin.drafts)}});
  }
  ResultJson json = to_json(tally.total, draft_tokens);
  json["acceptance_by_context"] = by_context;
  json["acceptance_by_confidence"] = by_confidence;
  return json;
}

}  // namespace dspark
