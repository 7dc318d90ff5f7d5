#pragma once

#include <unistd.h>

#include <array>
#include <climits>
#include <filesystem>
#include <string>

namespace dspark {

/// Replaces a leading "~/" with the home folder, as a shell would.
std::filesystem::path expand_home(const std::string& path);

inline std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

}  // namespace dspark
