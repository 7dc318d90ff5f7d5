#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/host_device.h"
#include "dspark/drafter.h"
#include "kernels/candidate.h"
#include "kernels/matrix.h"
#include "kernels/random.h"

namespace dspark {

/// Below this temperature, decoding is greedy.
inline constexpr float kLeastTemperature = 1e-5F;

/// How one request picks its drafts in one round.
struct Sampler {
  uint64_t key = 0;
  /// 0: greedy.
  float temperature = 0;

  /// Keyed by the anchor's position, so no round reuses the noise of an earlier one, which would bias its verification.
  static constexpr Sampler at(int position, float temperature, uint64_t seed) {
    return {random_bits(random_bits(seed, 0), position), temperature >= kLeastTemperature ? temperature : 0};
  }

  /// Up to this exponent, a weight is 0.
  static constexpr float kLeastExponent = -21;

  /// Of a logit's weight. With the reciprocal, a loop divides only once.
  constexpr float exponent(float logit, float best) const { return (logit - best) * (1 / temperature); }

  /// A value from 0 to 1, in units of 2^-31. Sums of integers do not depend on their order, and even ones never have a
  /// word of all ones, which the Lamport exchange would alter.
  static constexpr uint64_t to_fixed(float value) { return 2 * uint64_t{static_cast<uint32_t>(value * 0x1p30F)}; }

  /// exp((logit - best) / temperature), in those units.
  DSPARK_HOST_DEVICE uint64_t weight(float logit, float best) const {
    const float power = exponent(logit, best);
    return power > kLeastExponent ? to_fixed(expf(power)) : 0;
  }
};

/// What a sampled draft was drawn from, in no order.
struct Distribution {
  int32_t size = 0;
  TokenProbability entries[kMaxDistributionSize];  // NOLINT(modernize-avoid-c-arrays): left uninitialised on a GPU
};

/// One draft position of a sampled round, for one rank's share of the vocabulary.
///
/// A draft is drawn from the tokens whose probability is at least 1 / kMaxDistributionSize. So its distribution is
/// small enough to send anywhere, needs no sort, and does not depend on how the ranks divide the vocabulary.
struct SampledStep {
  int step = 0;
  Range vocabulary;
  Matrix<const float> logits;  // [requests, share]
  const Sampler* samplers = nullptr;
  int rank = 0;
  /// [2 * ranks, requests]: each rank's best candidate, then the sum of its weights beside that. A rank writes its own
  /// two rows over zeros, so an argmax gathers them.
  Matrix<uint64_t> tallies;
  /// [requests, kMaxDistributionSize]: the logits of the tokens that may be drawn, among zeros. Ranks fill different
  /// places, so an argmax gathers these too.
  Matrix<Candidate> support;

  constexpr int jobs() const { return logits.rows * parts(); }

 protected:
  /// Of a request's tokens. Starting a job costs as much as many tokens do, so a large batch has fewer.
  constexpr int parts() const {
    constexpr int kLeastTokensPerJob = 2048;
    constexpr int kEnoughJobs = 2048;
    return std::clamp(ceil_div(vocabulary.size(), kLeastTokensPerJob), 1, ceil_div(kEnoughJobs, logits.rows));
  }
  constexpr Range columns_of(int job) const { return even_part(vocabulary.size(), job % parts(), parts()); }
  constexpr Candidate best_of(int owner, int request) const { return tallies.row(2 * owner)[request]; }
  constexpr uint64_t& mass_of(int owner, int request) const { return tallies.row(2 * owner + 1)[request]; }
};

/// Sums this rank's weights, and empties the support.
struct WeighLogits : SampledStep {
  /// `weigh(sampler, logits, count, best)` returns the sum of so many logits' weights.
  template <class Team, class Weigh>
  DSPARK_HOST_DEVICE void run(const Team& team, int job, const Weigh& weigh) const {
    const int request = job / parts();
    if (job % parts() == 0) team.for_each(support.cols, [&](int i) { support.row(request)[i] = 0; });
    const Sampler sampler = samplers[request];
    if (sampler.temperature == 0) return;
    const float best = score_of(best_of(rank, request));
    const Range columns = columns_of(job);
    const uint64_t mass = weigh(sampler, logits.row(request) + columns.begin, columns.size(), best);
    if (team.leads()) team.add(mass_of(rank, request), mass);
  }
};

/// With every rank's tallies: lists this rank's part of the support, and draws from it by Gumbel-max.
struct DrawDrafts : SampledStep {
  uint64_t* listed = nullptr;    // [requests], zero at first
  Candidate* winners = nullptr;  // likewise

  template <class Team>
  DSPARK_HOST_DEVICE void run(const Team& team, int job) const {
    const int request = job / parts();
    const Sampler sampler = samplers[request];
    const Quota quota = quota_of(request, sampler);
    if (quota.is_certain) {
      if (job % parts() == 0 && team.leads()) winners[request] = support.row(request)[0] = quota.best;
      return;
    }
    if (quota.places.size() == 0) return;
    const float own_best = score_of(best_of(rank, request));
    // Nearly all logits lie further below the best than this, and so need no weighing.
    const float widest_gap = sampler.temperature * logf(0x1.1p31F / static_cast<float>(quota.least_weight));
    const Range columns = columns_of(job);
    team.for_each_of(logits.row(request) + columns.begin, columns.size(), [&](int i, float logit) {
      if (own_best - logit > widest_gap || sampler.weight(logit, own_best) < quota.least_weight) return;
      const int32_t token = vocabulary.begin + columns.begin + i;
      const auto place = static_cast<int>(team.add(listed[request], 1));
      if (place >= quota.places.size()) return;
      support.row(request)[quota.places.begin + place] = make_candidate(logit, token);
      const float noise = gumbel_noise(random_bits(sampler.key, step), token);
      team.raise(winners[request], make_candidate((logit - score_of(quota.best)) / sampler.temperature + noise, token));
    });
  }

 private:
  struct Quota {
    Candidate best = 0;
    /// Whether the best token is the only one: the request is greedy, no token reaches the bound, or one is not finite.
    bool is_certain = true;
    /// For this rank's weights.
    uint64_t least_weight = 0;
    /// As many as its mass could fill. Those of all ranks add up to no more than the support has.
    Range places;
  };

  DSPARK_HOST_DEVICE Quota quota_of(int request, Sampler sampler) const {
    const int ranks = tallies.rows / 2;
    Quota quota;
    for (int owner = 0; owner < ranks; ++owner) quota.best = std::max(quota.best, best_of(owner, request));
    const float best = score_of(quota.best);
    if (sampler.temperature == 0 || !std::isfinite(best)) return quota;

    // From a rank's weights to those beside the best of all.
    const auto scale_of = [&](int owner) {
      return 0x1p-31 * static_cast<double>(sampler.weight(score_of(best_of(owner, request)), best));
    };
    double total = 0;
    for (int owner = 0; owner < ranks; ++owner) total += scale_of(owner) * static_cast<double>(mass_of(owner, request));
    const double bound = total / kMaxDistributionSize;
    quota.is_certain = bound > 0x1p31;
    for (int owner = 0; owner <= rank; ++owner) {
      const bool has_any = bound <= 0x1p31 * scale_of(owner);
      quota.least_weight = has_any ? static_cast<uint64_t>(ceil(bound / scale_of(owner))) : ~uint64_t{0};
      quota.places = Range{0, static_cast<int>(mass_of(owner, request) / quota.least_weight)}.moved(quota.places.end);
    }
    return quota;
  }
};

}  // namespace dspark
