#include "commands/experiment/logging.h"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <tuple>

namespace dspark {
namespace {

/// One write per line keeps the lines of different ranks whole.
void print_line(std::string_view label, std::string_view message) {
  const std::string line = fmt::format("dspark: {}{}\n", label, message);
  std::ignore = write(STDERR_FILENO, line.data(), line.size());
}

class StandardErrorSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& entry) override {
    print_line(entry.level == spdlog::level::warn ? "warning: " : "", {entry.payload.data(), entry.payload.size()});
  }
  void flush_() override {}
};

ucs_log_func_rc_t print_ucx_message(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                                    ucs_log_level_t /*level*/, const ucs_log_component_config_t* /*component*/,
                                    const char* format, va_list values) {
  std::array<char, 1024> message{};
  std::vsnprintf(message.data(), message.size(), format, values);
  print_line("UCX: ", message.data());
  return UCS_LOG_FUNC_RC_STOP;
}

}  // namespace

void start_logging() {
  // Left alone, UCX logs to standard output, among the results.
  if (std::getenv("UCX_LOG_FILE") == nullptr) ucs_log_push_handler(print_ucx_message);
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("dspark", std::make_shared<StandardErrorSink>()));
}

void log_as_rank(int rank) { spdlog::set_level(rank == 0 ? spdlog::level::info : spdlog::level::err); }

void print_error(std::string_view message) { print_line("", message); }

}  // namespace dspark
