#pragma once

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <memory>

namespace dspark {

/// Where the library logs: to the program's default logger, if it has installed one. spdlog's own, which has no name,
/// would write to the caller's standard output, so standard error takes its place.
inline std::shared_ptr<spdlog::logger> logger() {
  static const auto own = std::make_shared<spdlog::logger>("dspark", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  const std::shared_ptr<spdlog::logger> installed = spdlog::default_logger();
  return installed && !installed->name().empty() ? installed : own;
}

}  // namespace dspark
