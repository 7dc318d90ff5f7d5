#pragma once

#include <cstdint>
#include <map>

#include "base/clock.h"
#include "commands/experiment/result_json.h"

namespace dspark {

/// The times of batched steps, to within 0.5%. Each request counts its own share of a step, so the histograms of
/// requests add up to that of their steps, however often the run was interrupted.
struct LatencyHistogram {
  /// By the logarithm of their time.
  std::map<int, double> steps;
  /// The sum of the steps' batches.
  int64_t requests = 0;

  /// One request's share of a step.
  void add(Seconds time, int batch);
  void add(const LatencyHistogram& other);

  double count() const;
  /// The time, in milliseconds, that this share of the steps did not exceed. There must be one.
  double quantile_ms(double share) const;
};

/// `p50`, `p90` and `p99` in milliseconds, `steps` and `mean_batch`. Null without any.
ResultJson to_json(const LatencyHistogram& latency);

}  // namespace dspark
