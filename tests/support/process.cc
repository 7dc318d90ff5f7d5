#include "tests/support/process.h"

#include <fcntl.h>
#include <mpi.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>

#include "base/error.h"

namespace dspark::test {
namespace {

/// A null-terminated array, as exec takes.
std::vector<char*> c_strings(Argv& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

Argv environment_with(const Environment& additions) {
  Argv entries;
  for (const auto& [name, value] : additions) entries.push_back(fmt::format("{}={}", name, value));
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!additions.contains(std::string(*entry, std::strcspn(*entry, "=")))) entries.emplace_back(*entry);
  }
  return entries;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "status " << outcome.status << "\n--- stdout\n" << outcome.out << "--- stderr\n" << outcome.err;
}

Process::Process(const Argv& argv, const Environment& additions) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, (logs_ / "out").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, (logs_ / "err").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);

  // A test started in the background would otherwise pass on that it ignores SIGINT.
  sigset_t all_signals;
  sigfillset(&all_signals);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &all_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);

  Argv arguments = argv;
  Argv environment = environment_with(additions);
  const int error = posix_spawnp(&pid_, argv.at(0).c_str(), &files, &attributes, c_strings(arguments).data(),
                                 c_strings(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) fail("cannot start {}: {}", argv[0], std::strerror(error));
}

Process::~Process() {
  for (const pid_t member : family()) kill(member, SIGKILL);
  if (!status_) waitpid(pid_, nullptr, 0);
}

bool Process::running() {
  int raw = 0;
  rusage usage{};
  if (!status_ && wait4(pid_, &raw, WNOHANG, &usage) == pid_) {
    peak_bytes_ = usage.ru_maxrss * 1024;
    status_ = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
  }
  return !status_;
}

std::vector<pid_t> Process::family() const {
  return live_processes([&](pid_t pid) { return getsid(pid) == pid_; });
}

std::string Process::out() const { return read_file(logs_ / "out"); }

std::string Process::err() const { return read_file(logs_ / "err"); }

void Process::signal(int number) const {
  if (!status_) kill(pid_, number);
}

Outcome Process::wait(Seconds deadline) {
  if (!eventually([&] { return !running(); }, deadline)) {
    fail("the command still runs after {} s\n--- stdout\n{}--- stderr\n{}", deadline.count(), out(), err());
  }
  return {.status = *status_, .out = out(), .err = err(), .peak_bytes = peak_bytes_};
}

Outcome run(const Argv& argv, const Environment& additions, Seconds deadline) {
  return Process(argv, additions).wait(deadline);
}

bool eventually(const std::function<bool()>& condition, Seconds deadline) {
  const Stopwatch waited;
  while (!condition()) {
    if (waited.elapsed() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

std::vector<pid_t> live_processes(const std::function<bool(pid_t)>& wanted) {
  std::vector<pid_t> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    if (pid == 0 || !wanted(pid)) continue;
    // Empty if the process has ended since it was listed.
    std::string status;
    std::getline(std::ifstream(entry.path() / "status"), status, '\0');
    if (!status.empty() && status.find("State:\tZ") == std::string::npos) found.push_back(pid);
  }
  return found;
}

Argv operator+(Argv first, const Argv& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Argv mpirun(int ranks, const Argv& command) {
  Argv argv{"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", std::to_string(ranks)};
  Environment parameters{{"pml", "ob1"}, {"btl", "self,vader"}, {"mpi_yield_when_idle", "1"}};
  // Open MPI 5 refuses loopback for its daemons' messages, and on one host has no daemons.
  if (OMPI_MAJOR_VERSION < 5) parameters["oob_tcp_if_include"] = "lo";
  for (const auto& [name, value] : parameters) argv.insert(argv.end(), {"--mca", name, value});
  return Argv{"env", kIgnoreLeaks} + argv + command;
}

std::filesystem::path dspark_program() {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename("dspark");
}

namespace {

// Servers that tests start keep their key in the build folder, and out of the user's home.
const int kConfigHomeIsSet = setenv("XDG_CONFIG_HOME", dspark_program().replace_filename("config").c_str(), 1);

}  // namespace

std::filesystem::path source_dir() {
  const char* moved = std::getenv("DSPARK_SOURCE_DIR");
  return moved != nullptr ? moved : DSPARK_BUILT_FROM;
}

}  // namespace dspark::test
