#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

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

/// A stopwatch for timeouts, which stands still while the process is suspended. Read it at least every kLongestTurn.
class RunningTime {
 public:
  static constexpr Seconds kLongestTurn{0.2};

  Seconds elapsed() {
    const Clock::time_point now = Clock::now();
    return total_ += std::min<Seconds>(now - std::exchange(last_, now), kLongestTurn);
  }

 private:
  Clock::time_point last_ = Clock::now();
  Seconds total_{};
};

}  // namespace dspark
