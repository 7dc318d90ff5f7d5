#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace dspark {

/// "512.3 MB", "7.12 GB": decimal units, as GPU rates are given in.
inline std::string format_bytes(int64_t bytes) {
  const auto value = static_cast<double>(bytes);
  return value < 1e9 ? fmt::format("{:.1f} MB", value / 1e6) : fmt::format("{:.2f} GB", value / 1e9);
}

}  // namespace dspark
