#include "launch/logging.h"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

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

}  // namespace

void start_logging() {
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("dspark", std::make_shared<StandardErrorSink>()));
}

void log_as_rank(int rank) { spdlog::set_level(rank == 0 ? spdlog::level::info : spdlog::level::err); }

void print_error(std::string_view message) { print_line("", message); }

}  // namespace dspark
