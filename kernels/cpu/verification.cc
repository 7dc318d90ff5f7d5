#include "kernels/ops/verification.h"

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
  std::span<float> sorted = copy;
  std::ranges::copy(weights, sorted.begin());
  std::ranges::sort(sorted, std::greater());
  if (truncation.top_k > 0 && truncation.top_k < std::ssize(sorted)) {
    sorted = {sorted.begin(), std::ranges::upper_bound(sorted, sorted[truncation.top_k - 1], std::greater())};
  }
  const double wanted = truncation.top_p * std::accumulate(sorted.begin(), sorted.end(), 0.0);
  double held = 0;
  const float least = *std::ranges::find_if(sorted, [&](double weight) { return (held += weight) >= wanted; });
  return std::max(least, truncation.min_p);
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
    op.verify_results[request] = op.verify(SerialTeam{}, request, Rng{op.proposals.segments[request].key});
  });
}

}  // namespace dspark::cpu
