#pragma once

#include <cstdint>
#include <string>

#include "base/clock.h"

namespace dspark {

/// Logs how far a long task has come, every few seconds. A short task logs nothing.
class Progress {
 public:
  Progress(std::string task, int64_t total) : task_(std::move(task)), total_(total) {}

  void advance(int64_t amount);

 private:
  std::string task_;
  int64_t total_;
  int64_t done_ = 0;
  Stopwatch since_start_;
  Stopwatch since_report_;
};

}  // namespace dspark
