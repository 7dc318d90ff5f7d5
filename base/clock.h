#pragma once

#include <chrono>

namespace dspark {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

class Stopwatch {
 public:
  Seconds elapsed() const { return Clock::now() - start_; }
  double elapsed_ms() const { return 1e3 * elapsed().count(); }

 private:
  Clock::time_point start_ = Clock::now();
};

}  // namespace dspark
