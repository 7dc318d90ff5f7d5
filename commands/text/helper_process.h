#pragma once

#include <sys/types.h>

#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace dspark {

/// One of the Python package's programs: beside this one, or else on the PATH.
std::optional<std::filesystem::path> find_helper(const std::string& name);

/// A child that answers each line of its input with a line, and ends when its input does.
class HelperProcess {
 public:
  explicit HelperProcess(std::vector<std::string> argv);
  HelperProcess(const HelperProcess&) = delete;
  HelperProcess& operator=(const HelperProcess&) = delete;
  ~HelperProcess();

  std::string ask(std::string line);

 private:
  std::string name_;
  pid_t pid_ = 0;
  std::FILE* socket_ = nullptr;
};

}  // namespace dspark
