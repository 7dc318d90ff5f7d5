#include "commands/results/model_identity.h"

#include <fmt/core.h>

#include "runtime/drafter/drafter_spec.h"
#include "runtime/engine/startup.h"

namespace dspark {
namespace {

std::string fingerprint(const std::filesystem::path& folder, const WeightFiles* files) {
  return fmt::format("{:016x}", checkpoint_fingerprint(folder, files));
}

}  // namespace

std::string drafter_fingerprint(const DrafterOptions& options, const DrafterConfig& config) {
  if (options.random_weights) return fingerprint(options.path, nullptr);
  return fingerprint(options.path, DrafterSpec({options}, config, {}).open_files(options.path).get());
}

std::string target_fingerprint(const TargetSpec& spec) {
  const TargetSetup& setup = spec.setup;
  return fingerprint(setup.path, setup.has_random_weights() ? nullptr : spec.open_files(setup.path).get());
}

void watch_models(InputWatch& watch, const DrafterOptions& options) {
  watch.check_model(options.path);
  watch.check_model(options.target);
}

}  // namespace dspark
