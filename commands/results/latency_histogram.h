#pragma once

#include <array>
#include <cstdint>

#include "base/clock.h"
#include "commands/experiment/result_json.h"

namespace dspark {

/// Percentiles to within 0.5%, from a microsecond to hours, in fixed memory.
class LatencyHistogram {
 public:
  void add(Seconds time, int requests);

  int64_t count() const { return count_; }
  double mean_batch() const { return static_cast<double>(requests_) / static_cast<double>(count_); }
  /// The time, in milliseconds, that this share of the samples did not exceed. There must be one.
  double quantile_ms(double share) const;

 private:
  static constexpr double kLeastMs = 1e-3;
  static constexpr double kBinRatio = 1.01;

  std::array<int64_t, 2400> bins_{};
  int64_t count_ = 0;
  int64_t requests_ = 0;
};

/// `p50`, `p90` and `p99` in milliseconds, `steps` and `mean_batch`. Null without any.
ResultJson to_json(const LatencyHistogram& latency);

}  // namespace dspark
