#include "launch/watchdog/watchdog.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "base/error.h"

namespace dspark {
namespace {

using testing::ExitedWithCode;

/// As a drafter whose GPU waits for a dead peer would.
struct NeverFinishesDying {
  ~NeverFinishesDying() {
    while (true) pause();
  }
};

class WatchdogDeathTest : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  /// Runs `work` in a thread of its own, where GoogleTest catches nothing, and never returns.
  static void watch(const ShutdownHook::Action& action, const std::function<void(Watchdog&)>& work) {
    ShutdownHook shutdown_hook;
    shutdown_hook.set(action);
    Watchdog watchdog(shutdown_hook, Seconds{30});
    std::thread([&] {
      const NeverFinishesDying drafter;
      work(watchdog);
    }).join();
  }

  static void say(const std::string& reason) { std::cerr << "will: " << reason << '\n'; }
};

TEST_F(WatchdogDeathTest, AFailureRunsTheWillAndNoDestructor) {
  EXPECT_EXIT(watch(say, [](Watchdog&) { fail("the GPU is late"); }), ExitedWithCode(1),
              "dspark: the GPU is late\nwill: the GPU is late");
}

TEST_F(WatchdogDeathTest, BadInputKeepsItsStatus) {
  EXPECT_EXIT(watch(say, [](Watchdog&) { refuse("no such key"); }), ExitedWithCode(2), "dspark: no such key");
}

TEST_F(WatchdogDeathTest, ADeadlineEndsAStuckThread) {
  EXPECT_EXIT(watch(say, [](Watchdog& watchdog) { watchdog.set_deadline(Seconds{0.1}, "too slow"); }),
              ExitedWithCode(1), "dspark: too slow");
}

// mpirun signals the ranks that are still leaving as soon as one has left with a refusal.
TEST_F(WatchdogDeathTest, ASignalAfterTheWorkInterruptsNothing) {
  const auto leave_slowly = [](Watchdog& watchdog) {
    watchdog.allow_exits();
    std::raise(SIGTERM);
    watchdog.set_deadline(Seconds{0.5}, "still leaving");
  };
  EXPECT_EXIT(watch(say, leave_slowly), ExitedWithCode(1), "dspark: still leaving");
}

TEST_F(WatchdogDeathTest, AWillThatHangsIsCutOff) {
  const auto hang = [](const std::string& /*reason*/) { const NeverFinishesDying disk; };
  EXPECT_EXIT(watch(hang, [](Watchdog&) { std::raise(SIGTERM); }), ExitedWithCode(1), "dspark: interrupted by SIGTERM");
}

}  // namespace
}  // namespace dspark
