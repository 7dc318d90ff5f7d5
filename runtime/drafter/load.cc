#include "dspark/load.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "collectives/mpi_communicator.h"
#include "dspark/mpi.h"
#include "kernels/caller_gpu.h"
#include "model/checkpoint/model_folder.h"
#include "runtime/drafter/local_drafter.h"
#include "runtime/settings/drafter_keys.h"
#include "runtime/settings/setting.h"
#include "runtime/settings/spelling.h"

namespace dspark {
namespace {

/// Empty for a key that is not the library's to set.
std::string_view library_name(std::string_view key) {
  const std::string_view name = key.substr(key.find('.') + 1);
  return name != "path" ? name : "";
}

void apply_setting(const std::string& name, const std::string& value, DrafterOptions& options) {
  std::vector<std::string_view> names;
  for_each_drafter_key(options, [&](std::string_view key, auto&& field, const auto&... limits) {
    if (library_name(key).empty()) return;
    names.push_back(library_name(key));
    if (names.back() != name) return;
    read({.key = name, .origin = "settings", .form = Setting::Form::kScalar, .values = {value}}, field, limits...);
  });
  if (std::ranges::count(names, name) == 0)
    refuse("unknown setting '{:.80}'; did you mean {}?", name, nearest(name, names));
}

DrafterOptions drafter_options(const std::filesystem::path& folder, const LoadOptions& options) {
  DrafterOptions drafter{.path = find_model(folder), .target = find_model(options.target)};
  for (const auto& [name, value] : options.settings) apply_setting(name, value, drafter);
  drafter.expect_any_verifier();
  drafter.embedding = options.embedding;
  drafter.lm_head = options.lm_head;
  return drafter;
}

/// spdlog writes to standard output until a program gives it a logger. That is the caller's, so for as long as this
/// object lives, such a program's log goes to standard error.
class LogToStandardError {
 public:
  LogToStandardError() {
    static const auto logger =
        std::make_shared<spdlog::logger>("dspark", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    if (previous_ && previous_->name().empty()) spdlog::set_default_logger(logger);
  }
  LogToStandardError(const LogToStandardError&) = delete;
  LogToStandardError& operator=(const LogToStandardError&) = delete;
  ~LogToStandardError() { spdlog::set_default_logger(previous_); }

 private:
  std::shared_ptr<spdlog::logger> previous_ = spdlog::default_logger();
};

std::unique_ptr<Drafter> load_into(std::unique_ptr<Communicator> world, const DrafterOptions& options) {
  const LogToStandardError log;
  const CallersGpu callers(options.device);
  return std::make_unique<LocalDrafter>(options, std::move(world));
}

}  // namespace

std::unique_ptr<Drafter> load(const std::filesystem::path& folder, const LoadOptions& options) {
  return load_into(std::make_unique<SoloCommunicator>(), drafter_options(folder, options));
}

std::unique_ptr<Drafter> load(const std::filesystem::path& folder, const LoadOptions& options, MPI_Comm ranks) {
  const DrafterOptions drafter = drafter_options(folder, options);
  return load_into(std::make_unique<MpiCommunicator>(ranks, drafter.timeout), drafter);
}

}  // namespace dspark
