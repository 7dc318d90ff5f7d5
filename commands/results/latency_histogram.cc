#include "commands/results/latency_histogram.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace dspark {

void LatencyHistogram::add(Seconds time, int requests) {
  const double bin = std::log(std::max(1e3 * time.count() / kLeastMs, 1.0)) / std::log(kBinRatio);
  ++bins_[std::min(static_cast<size_t>(bin), bins_.size() - 1)];
  ++count_;
  requests_ += requests;
}

double LatencyHistogram::quantile_ms(double share) const {
  const int64_t rank = std::max<int64_t>(1, std::llround(std::ceil(share * static_cast<double>(count_))));
  int bin = 0;
  for (int64_t seen = bins_[0]; seen < rank; seen += bins_[bin]) ++bin;
  return kLeastMs * std::pow(kBinRatio, bin + 0.5);
}

ResultJson to_json(const LatencyHistogram& latency) {
  if (latency.count() == 0) return nullptr;
  const auto quantile = [&](double share) { return std::round(1e4 * latency.quantile_ms(share)) / 1e4; };
  return {{"p50", quantile(0.5)},
          {"p90", quantile(0.9)},
          {"p99", quantile(0.99)},
          {"steps", latency.count()},
          {"mean_batch", latency.mean_batch()}};
}

}  // namespace dspark
