#include "base/host.h"

#include <cstdlib>

#include "base/error.h"

namespace dspark {

std::filesystem::path expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  const char* home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe): no thread changes the environment
  if (home == nullptr) refuse("{:.200} starts with ~, but HOME is not set; write the whole path", path);
  return home + path.substr(1);
}

}  // namespace dspark
