#include "kernels/ops/verification.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/serial_team.h"
#include "kernels/cpu/vector_math.h"

namespace dspark::cpu {
namespace {

/// The least weight that truncation keeps. The greatest must be 1.
float least_kept(std::span<const float> weights, const Truncation& truncation) {
  if (truncation.top_k == 0 && truncation.top_p == 1) return truncation.min_p;
  const Scratch<float> copy(std::ssize(weights));
  std::span<float> kept = copy;
  std::ranges::copy(weights, kept.begin());
  const auto keep_from = [&](double least) {
    kept = {kept.begin(), std::ranges::partition(kept, [least](float weight) { return weight >= least; }).begin()};
  };
  if (truncation.top_k > 0 && truncation.top_k < std::ssize(kept)) {
    std::ranges::nth_element(kept, kept.begin() + truncation.top_k - 1, std::greater());
    keep_from(kept[truncation.top_k - 1]);
  }
  const double total = std::accumulate(kept.begin(), kept.end(), 0.0);
  // Lesser weights add up to less than top-p drops, which leaves few to sort.
  keep_from((1.0 - truncation.top_p) * total / static_cast<double>(kept.size() + 1));
  std::ranges::sort(kept, std::greater());
  double held = 0;
  const auto is_enough = [&](double weight) { return (held += weight) >= truncation.top_p * total; };
  return std::max(*std::find_if(kept.begin(), kept.end() - 1, is_enough), truncation.min_p);
}

void take_softmax(const Softmax& op, int row) {
  const std::span<float> weights(op.probabilities.row(row), op.logits.cols);
  widen(op.logits.row(row), op.logits.cols, weights.data());
  const float highest = score_of(best_of(weights, 0));
  if (!std::isfinite(highest)) {
    std::ranges::fill(weights, std::numeric_limits<float>::quiet_NaN());
    return;
  }
  for (float& weight : weights) weight = (weight - highest) / op.temperature;
  exponentiate(weights);
  const float least = least_kept(weights, op.truncation);
  std::ranges::replace_if(weights, [&](float weight) { return weight < least; }, 0.0F);
  const auto total = static_cast<float>(std::accumulate(weights.begin(), weights.end(), 0.0));
  for (float& weight : weights) weight /= total;
}

/// Picks the same token as Rng, but takes logarithms only for the few that could still win.
struct SkippingRng : Rng {
  int32_t pick(SerialTeam /*team*/, const float* weights, int count) const {
    constexpr float kRoundingMargin = 1e-3F;
    const uint64_t stream = random_bits(key, 0);
    Candidate best = 0;
    float to_beat = 0;
    for (int i = 0; i < count; ++i) {
      // A token's Gumbel noise is less than -log of its uniform draw.
      const float uniform = static_cast<float>(random_bits(stream, i) >> 32) * 0x1p-32F;
      if (weights[i] <= to_beat * uniform) continue;
      best = std::max(best, make_candidate(logf(weights[i]) + gumbel_noise(stream, i), i));
      to_beat = std::exp(score_of(best) - kRoundingMargin);
    }
    return token_of(best);
  }
};

}  // namespace

void CpuDevice::run(const BestTokens& op) {
  parallel_for(threads_, op.logits.rows, [&](int row) {
    const Floats logits({op.logits.row(row), 1, op.vocabulary.size()});
    op.best[row] = best_of(logits.row(0), op.vocabulary.begin);
  });
}

void CpuDevice::run(const VerifyGreedy& op) {
  for (int request = 0; request < op.proposals.requests(); ++request) op.verify_results[request] = op.verify(request);
}

void CpuDevice::run(const Softmax& op) {
  parallel_for(threads_, op.logits.rows, [&](int row) { take_softmax(op, row); });
}

void CpuDevice::run(const VerifySampled& op) {
  parallel_for(threads_, op.proposals.requests(), [&](int request) {
    op.verify_results[request] = op.verify(SerialTeam{}, request, SkippingRng{{op.proposals.segments[request].key}});
  });
}

}  // namespace dspark::cpu
