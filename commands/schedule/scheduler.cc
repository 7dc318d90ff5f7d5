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
/// Drafts put a batch's requests out of step, which leaves later passes partly empty. The cost table cannot show that,
/// so a large batch's pass with drafts counts as this much longer.
constexpr double kOutOfStepCost = 0.1;

double interpolate(std::span<const double> values, double index) {
  const size_t below = std::min(static_cast<size_t>(index), values.size() - 2);
  return std::lerp(values[below], values[below + 1], index - static_cast<double>(below));
}

}  // namespace

Scheduler::Scheduler(const CostTable& costs, int drafts, bool has_confidence)
    : costs_(costs), drafts_(drafts), evidence_(drafts), gains_(drafts * kStepsPerDraft + 1), straggler_gains_(gains_) {
  if (!has_confidence) calibration_.ceiling = kUsualConfidence;
  calibration_.odds.fill(1);
  std::vector<float> worths(drafts, kUsualConfidence);
  std::partial_sum(worths.begin(), worths.end(), worths.begin(), std::multiplies());
  blend(worths, 0, 1);
}

// A pass's cost rises in steps, so the best of all counts is taken, and not the first that is better than the next.
Scheduler::Plan Scheduler::plan(int requests, bool drains) {
  const std::span<const PassCost> entries = costs_for(costs_, requests);
  const auto drafts_of = [&](const PassCost& cost) { return std::min(cost.rows - requests, requests * drafts_); };
  const PassCost& plain = entries.front();
  // While the batch drains, the straggler sets the number of passes, and so only its tokens save what any pass costs.
  const double fixed_ms = drains ? std::min(costs_.front().ms(), plain.ms()) : 0;
  // What plain decoding would take to get as far.
  const auto plain_ms_for = [&](const PassCost& cost) {
    const double step = 1.0 * kStepsPerDraft * drafts_of(cost) / requests;
    return plain.ms() + (plain.ms() - fixed_ms) * interpolate(gains_, step) +
           fixed_ms * interpolate(straggler_gains_, step);
  };
  const PassCost& best = *std::ranges::max_element(
      entries.subspan(1), {}, [&](const PassCost& cost) { return plain_ms_for(cost) / cost.ms(); });

  const double out_of_step_ms = kOutOfStepCost * (requests - 1) / requests * best.ms();
  const double loss_ms = best.ms() + out_of_step_ms - plain_ms_for(best);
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
  const auto straggler = std::ranges::max_element(rounds, {}, &Round::tokens_left) - rounds.begin();
  weight_ = std::min(weight_, kRememberedRounds) + static_cast<double>(rounds.size());
  blend(worths, static_cast<int>(straggler), static_cast<double>(rounds.size()) / weight_);
}

void Scheduler::blend(std::span<const float> worths, int straggler, double share) {
  const int requests = static_cast<int>(worths.size()) / drafts_;
  // In the order of AdmitDrafts.
  std::vector<Candidate> priorities(worths.size());
  for (int i = 0; i < std::ssize(worths); ++i)
    priorities[i] = make_candidate(worths[i], i % drafts_ * requests + i / drafts_);
  std::ranges::sort(priorities, std::greater());

  std::vector<double> sums{0};
  std::vector<double> straggler_sums{0};
  for (const Candidate priority : priorities) {
    sums.push_back(sums.back() + score_of(priority));
    straggler_sums.push_back(straggler_sums.back() +
                             (token_of(priority) % requests == straggler ? score_of(priority) : 0));
  }
  for (int step = 0; step < std::ssize(gains_); ++step) {
    const double admitted = 1.0 * requests * step / kStepsPerDraft;
    gains_[step] = std::lerp(gains_[step], interpolate(sums, admitted) / requests, share);
    straggler_gains_[step] = std::lerp(straggler_gains_[step], interpolate(straggler_sums, admitted), share);
  }
}

}  // namespace dspark
