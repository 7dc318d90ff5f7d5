#include "kernels/ops/verification.h"

#include <functional>
#include <limits>
#include <numeric>
#include <vector>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"

namespace dspark::cpu {
namespace {

struct VocabularyScan {
  int32_t size;

  template <class Function>
  float sum(const Function& term) const {
    double total = 0;
    for (int32_t token = 0; token < size; ++token) total += term(token);
    return static_cast<float>(total);
  }

  template <class Function>
  Candidate max(const Function& candidate) const {
    Candidate best = 0;
    for (int32_t token = 0; token < size; ++token) best = std::max(best, candidate(token));
    return best;
  }
};

Candidate best_of(const Bf16* logits, Range tokens) {
  return VocabularyScan{tokens.size()}.max(
      [&](int i) { return make_candidate(to_float(logits[i]), tokens.begin + i); });
}

/// The least of the greatest weights that hold `share` of their sum.
float least_in_nucleus(std::span<const float> weights, float share) {
  std::vector<double> sorted(weights.begin(), weights.end());
  std::ranges::sort(sorted, std::greater());
  const double wanted = share * std::accumulate(sorted.begin(), sorted.end(), 0.0);
  double held = 0;
  return static_cast<float>(*std::ranges::find_if(sorted, [&](double weight) { return (held += weight) >= wanted; }));
}

void take_softmax(const Softmax& op, int row) {
  const Bf16* logits = op.logits.row(row);
  const std::span<float> weights(op.probabilities.row(row), op.logits.cols);
  const float highest = score_of(best_of(logits, {0, op.logits.cols}));
  if (!std::isfinite(highest)) {
    std::ranges::fill(weights, std::numeric_limits<float>::quiet_NaN());
    return;
  }
  for (int i = 0; i < op.logits.cols; ++i) weights[i] = std::exp((to_float(logits[i]) - highest) / op.temperature);
  if (op.top_p < 1) {
    const float least = least_in_nucleus(weights, op.top_p);
    std::ranges::replace_if(weights, [&](float weight) { return weight < least; }, 0.0F);
  }
  const auto total = static_cast<float>(std::accumulate(weights.begin(), weights.end(), 0.0));
  for (float& weight : weights) weight /= total;
}

}  // namespace

void CpuDevice::run(const BestTokens& op) {
  parallel_for(threads_, op.logits.rows, [&](int row) { op.best[row] = best_of(op.logits.row(row), op.vocabulary); });
}

void CpuDevice::run(const VerifyGreedy& op) {
  for (int request = 0; request < op.proposals.requests(); ++request) op.verify_results[request] = op.rule(request);
}

void CpuDevice::run(const Softmax& op) {
  parallel_for(threads_, op.logits.rows, [&](int row) { take_softmax(op, row); });
}

void CpuDevice::run(const VerifySampled& op) {
  parallel_for(threads_, op.proposals.requests(),
               [&](int request) { op.verify_results[request] = op.rule(request, VocabularyScan{op.target.cols}); });
}

}  // namespace dspark::cpu
