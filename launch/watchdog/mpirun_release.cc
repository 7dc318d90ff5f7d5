#include "launch/watchdog/mpirun_release.h"

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

namespace dspark {
namespace {

using namespace std::chrono_literals;

/// 0 if there is none.
pid_t parent_of(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) return std::stoi(line.substr(5));
  }
  return 0;
}

bool is_open_mpi_launcher(pid_t pid) {
  std::error_code ignored;
  const auto program = std::filesystem::read_symlink(fmt::format("/proc/{}/exe", pid), ignored).filename();
  return program == "orterun" || program == "orted";
}

}  // namespace

void release_mpirun() {
  // A shell or a profiler may stand between the launcher and the rank.
  pid_t launcher = getppid();
  while (launcher != 0 && !is_open_mpi_launcher(launcher)) launcher = parent_of(launcher);
  if (launcher == 0) return;
  // The first pause lets it pass this rank's message on. The second signal makes it stop waiting for other hosts.
  for (const auto pause : {500ms, 100ms}) {
    std::this_thread::sleep_for(pause);
    kill(launcher, SIGTERM);
  }
}

}  // namespace dspark
