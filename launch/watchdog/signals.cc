#include "launch/watchdog/signals.h"

#include <ucs/debug/debug.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "base/file_changes.h"

namespace dspark {
namespace {

std::atomic<const char*> first_signal = nullptr;
std::atomic<bool> interrupted = false;
std::atomic<bool> wants_reload = false;
std::atomic<int> status_at_alarm = 0;

void note(const char* name) {
  const char* none = nullptr;
  first_signal.compare_exchange_strong(none, name);
}

void on_bus_error(int /*signal*/, siginfo_t* fault, void* /*context*/) {
  if (fault->si_code == BUS_ADRERR && blank_mapping(fault->si_addr)) return;
  std::signal(SIGBUS, SIG_DFL);
  std::raise(SIGBUS);
}

}  // namespace

// Handlers, not a blocked mask and sigwait: a library may start threads before main could block anything.
void catch_signals() {
  std::signal(SIGINT, [](int) {
    interrupted = true;
    note("SIGINT");
  });
  std::signal(SIGTERM, [](int) { note("SIGTERM"); });
  std::signal(SIGUSR1, [](int) { note("SIGUSR1"); });
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);

  // UCX takes these two when it is loaded.
  for (const int signal : {SIGHUP, SIGBUS}) ucs_debug_disable_signal(signal);
  // Under nohup, it stays ignored.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) std::signal(SIGHUP, [](int) { note("SIGHUP"); });
  struct sigaction bus_error{};
  bus_error.sa_sigaction = on_bus_error;
  bus_error.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &bus_error, nullptr);
}

void catch_reload_signals() {
  for (const int signal : {SIGHUP, SIGUSR2}) std::signal(signal, [](int) { wants_reload = true; });
}

bool take_reload_signal() { return wants_reload.exchange(false); }

bool was_interrupted() { return interrupted; }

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
