#include "commands/text/helper_process.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "base/error.h"

namespace dspark {

namespace fs = std::filesystem;

std::optional<fs::path> find_helper(const std::string& name) {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "");
  std::string folder = fs::read_symlink("/proc/self/exe").parent_path();
  do {
    if (!folder.empty() && access(fs::path(folder).append(name).c_str(), X_OK) == 0) return fs::path(folder) / name;
  } while (std::getline(folders, folder, ':'));
  return std::nullopt;
}

// Not by fork, which RDMA's registered memory does not survive.
HelperProcess::HelperProcess(std::vector<std::string> argv) : name_(argv.front()) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail("cannot start {}: {}", name_, std::strerror(errno));
  }
  std::vector<char*> words(argv.size() + 1);
  for (size_t i = 0; i < argv.size(); ++i) words[i] = argv[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  const int error = posix_spawn(&pid_, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    fail("cannot start {}: {}", name_, std::strerror(error));
  }
  socket_ = fdopen(ends[0], "r");
}

HelperProcess::~HelperProcess() {
  std::fclose(socket_);
  waitpid(pid_, nullptr, 0);
}

std::string HelperProcess::ask(std::string line) {
  line += '\n';
  const bool is_sent = send(fileno(socket_), line.data(), line.size(), MSG_NOSIGNAL) == std::ssize(line);
  std::string answer;
  for (int byte = 0; is_sent && (byte = std::fgetc(socket_)) != EOF; answer += static_cast<char>(byte)) {
    if (byte == '\n') return answer;
  }
  fail("{} has ended without an answer", name_);
}

}  // namespace dspark
