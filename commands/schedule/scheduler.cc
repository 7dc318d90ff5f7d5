#include "commands/schedule/scheduler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace dspark {
namespace {

constexpr int kStepsPerDraft = 8;
/// What every draft is taken for at first, and always without a confidence head.
constexpr float kUsualConfidence = 0.75F;
/// The rounds that the gains remember besides the last batch: a text's kind changes from passage to passage.
constexpr double kRememberedRounds = 8;
/// While drafting does not pay, this share of the time goes to finding out whether it would again.
constexpr double kProbeShare = 0.005;

double interpolate(std::span<const double> values, double index) {
  const size_t below = std::min(static_cast<size_t>(index), values.size() - 2);
  return std::lerp(values[below], values[below + 1], index - static_cast<double>(below));
}

}  // namespace

Scheduler::Scheduler(const CostTable& costs, int drafts, bool has_confidence)
    : costs_(costs), drafts_(drafts), evidence_(drafts), gains_(drafts * kStepsPerDraft + 1) {
  if (!has_confidence) calibration_.ceiling = kUsualConfidence;
  calibration_.odds.fill(1);
  std::vector<float> worths(drafts, kUsualConfidence);
  std::partial_sum(worths.begin(), worths.end(), worths.begin(), std::multiplies());
  blend(worths, 1);
}

double Scheduler::expected_tokens(int requests, int drafts) const {
  return requests * (1 + interpolate(gains_, 1.0 * kStepsPerDraft * drafts / requests));
}

// A pass's cost rises in steps, so the best of all counts is taken, and not the first that is better than the next.
Scheduler::Plan Scheduler::plan(int requests) {
  const std::span<const PassCost> entries = costs_for(costs_, requests);
  const auto drafts_of = [&](const PassCost& cost) { return std::min(cost.rows - requests, requests * drafts_); };
  const auto tokens_of = [&](const PassCost& cost) { return expected_tokens(requests, drafts_of(cost)); };
  const PassCost& plain = entries.front();
  const PassCost& best = *std::ranges::max_element(entries.subspan(1), {},
                                                   [&](const PassCost& cost) { return tokens_of(cost) / cost.ms(); });

  const double loss_ms = best.ms() - tokens_of(best) * plain.ms() / requests;
  // The first look at the drafter is worth a whole pass.
  const bool drafts = loss_ms <= (weight_ == 0 ? std::max(allowance_ms_, plain.ms()) : allowance_ms_);
  allowance_ms_ = drafts ? 0 : allowance_ms_ + kProbeShare * plain.ms();
  return {{drafts_of(best), calibration_}, drafts};
}

void Scheduler::observe(std::span<const Round> rounds) {
  if (rounds.empty()) return;
  const auto confidence_of = [](const Round& round, int k) {
    return round.confidence.empty() ? 1 : round.confidence[k];
  };
  for (const Round& round : rounds) {
    for (int k = 0; k < round.verified && k <= round.accepted; ++k) {
      const float confidence = calibration_.capped(confidence_of(round, k));
      k < round.accepted ? evidence_[k].pro += 1 - confidence : evidence_[k].contra += confidence;
    }
  }
  for (int k = 0; k < drafts_; ++k) calibration_.odds[k] = static_cast<float>(evidence_[k].pro / evidence_[k].contra);

  std::vector<float> worths;
  worths.reserve(rounds.size() * drafts_);
  for (const Round& round : rounds) {
    float worth = 1;
    for (int k = 0; k < drafts_; ++k) worths.push_back(worth *= calibration_.chance(k, confidence_of(round, k)));
  }
  std::ranges::sort(worths, std::greater());
  weight_ = std::min(weight_, kRememberedRounds) + static_cast<double>(rounds.size());
  blend(worths, static_cast<double>(rounds.size()) / weight_);
}

void Scheduler::blend(std::span<const float> worths, double share) {
  const double requests = static_cast<double>(worths.size()) / drafts_;
  std::vector<double> sums(worths.size() + 1);
  std::inclusive_scan(worths.begin(), worths.end(), sums.begin() + 1, std::plus(), 0.0);
  for (int step = 0; step < std::ssize(gains_); ++step) {
    gains_[step] = std::lerp(gains_[step], interpolate(sums, requests * step / kStepsPerDraft) / requests, share);
  }
}

}  // namespace dspark
