#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <thread>

#include "base/clock.h"

namespace dspark {

/// Waking a sleeping thread takes as long as sending a round's taps, so every wait polls for about a round first.
inline constexpr Seconds kPollFor{0.005};

/// One thread's polling. Many that poll would take the cores from those with work, so beyond a few they do so only for
/// the gaps within a message.
class Polling {
 public:
  Polling() = default;
  Polling(const Polling&) = delete;
  Polling& operator=(const Polling&) = delete;
  ~Polling() { --threads_; }

  Seconds limit() const { return others_ < most_threads() ? kPollFor : Seconds{100e-6}; }

 private:
  static unsigned most_threads() {
    static const unsigned most = std::max(std::thread::hardware_concurrency() / 4, 3U);
    return most;
  }

  static inline std::atomic<unsigned> threads_ = 0;
  unsigned others_ = threads_++;
};

/// When to give up waiting.
struct Deadline {
  Seconds limit{};
  std::stop_token stop;
  /// A suspended process holds nothing against its peer.
  mutable RunningTime since;

  Seconds left() const { return limit - since.elapsed(); }
  bool has_passed() const { return left() <= Seconds{} || stop.stop_requested(); }
};

/// Wakes one thread. Rings that it has not heard yet count as one.
class Doorbell {
 public:
  void ring() {
    const std::scoped_lock lock(mutex_);
    sleep_.notify_one();
    rung_ = true;
  }

  /// Whether it rang before the deadline.
  bool wait(const Deadline& deadline, bool polls = true) {
    if (polls) {
      const Polling polling;
      for (const Stopwatch waited; !rung_ && !deadline.has_passed() && waited.elapsed() < polling.limit();) {
        std::this_thread::yield();
      }
    }
    // Taken even if it has rung, so that `ring` has let go before the waiter may destroy this object.
    std::unique_lock lock(mutex_);
    while (!rung_ && !deadline.has_passed()) {
      sleep_.wait_for(lock, deadline.stop, std::min(deadline.left(), RunningTime::kLongestTurn),
                      [&] { return rung_.load(); });
    }
    return rung_.exchange(false);
  }

 private:
  std::atomic<bool> rung_ = false;
  std::mutex mutex_;
  std::condition_variable_any sleep_;
};

}  // namespace dspark
