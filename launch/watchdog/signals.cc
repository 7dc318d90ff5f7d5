#include "launch/watchdog/signals.h"

#include <ucs/debug/debug.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

namespace dspark {
namespace {

std::atomic<const char*> first_signal = nullptr;
std::atomic<int> status_at_alarm = 0;

void note(const char* name) {
  const char* none = nullptr;
  first_signal.compare_exchange_strong(none, name);
}

}  // namespace

// Handlers, not a blocked mask and sigwait: libraries such as OpenBLAS start threads before main could block anything.
void catch_signals() {
  std::signal(SIGINT, [](int) { note("SIGINT"); });
  std::signal(SIGTERM, [](int) { note("SIGTERM"); });
  std::signal(SIGUSR1, [](int) { note("SIGUSR1"); });
  std::signal(SIGXFSZ, SIG_IGN);
  // UCX takes this one when it is loaded, and would keep the job running after its terminal has closed.
  ucs_debug_disable_signal(SIGHUP);
}

std::optional<std::string_view> caught_signal() {
  if (const char* name = first_signal) return name;
  return std::nullopt;
}

void exit_after(std::chrono::seconds delay, int status) {
  status_at_alarm = status;
  std::signal(SIGALRM, [](int) { _exit(status_at_alarm); });
  const unsigned earlier = alarm(delay.count());
  if (earlier > 0 && earlier < delay.count()) alarm(earlier);
}

}  // namespace dspark
