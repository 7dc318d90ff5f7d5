#include "commands/results/latency_histogram.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace dspark {
namespace {

constexpr double kLeastMs = 1e-3;
constexpr double kBinRatio = 1.01;

double rounded(double figure) { return std::round(1e4 * figure) / 1e4; }

}  // namespace

void LatencyHistogram::add(Seconds time, int batch) {
  steps[static_cast<int>(std::log(std::max(1e3 * time.count() / kLeastMs, 1.0)) / std::log(kBinRatio))] += 1.0 / batch;
  ++requests;
}

void LatencyHistogram::add(const LatencyHistogram& other) {
  for (const auto& [bin, share] : other.steps) steps[bin] += share;
  requests += other.requests;
}

double LatencyHistogram::count() const {
  double sum = 0;
  for (const auto& [bin, share] : steps) sum += share;
  return sum;
}

double LatencyHistogram::quantile_ms(double share) const {
  constexpr double kRoundingError = 1e-6;
  double left = share * count() - kRoundingError;
  const auto bin = std::ranges::find_if(steps, [&](const auto& each) { return (left -= each.second) <= 0; });
  return kLeastMs * std::pow(kBinRatio, (bin == steps.end() ? steps.rbegin()->first : bin->first) + 0.5);
}

ResultJson to_json(const LatencyHistogram& latency) {
  if (latency.steps.empty()) return nullptr;
  return {{"p50", rounded(latency.quantile_ms(0.5))},
          {"p90", rounded(latency.quantile_ms(0.9))},
          {"p99", rounded(latency.quantile_ms(0.99))},
          {"steps", std::llround(latency.count())},
          {"mean_batch", rounded(static_cast<double>(latency.requests) / latency.count())}};
}

}  // namespace dspark
