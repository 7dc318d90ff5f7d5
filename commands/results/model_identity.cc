#include "commands/results/model_identity.h"

#include <fmt/core.h>

#include "model/drafter/drafter_weights.h"
#include "model/target/target_weights.h"
#include "runtime/drafter/shard_spec.h"
#include "runtime/engine/startup.h"

namespace dspark {
namespace {

std::string fingerprint(const std::filesystem::path& folder, const WeightFiles* files) {
  return fmt::format("{:016x}", checkpoint_fingerprint(folder, files));
}

}  // namespace

std::string drafter_fingerprint(const DrafterOptions& options, const DrafterConfig& config) {
  if (options.random_weights) return fingerprint(options.path, nullptr);
  const DrafterFiles files(ShardSpec(options, config, {}).weights, config, options.path, options.target);
  return fingerprint(options.path, &files.weights);
}

std::string target_fingerprint(const TargetShardSpec& spec) {
  const std::filesystem::path& folder = spec.setup.runtime.target;
  if (spec.setup.options.random_weights) return fingerprint(folder, nullptr);
  const WeightFiles files = open_target_files(spec.weights, spec.config, spec.shape, folder);
  return fingerprint(folder, &files);
}

void watch_models(InputWatch& watch, const DrafterOptions& options) {
  watch.check_model(options.path);
  watch.check_model(options.target);
}

}  // namespace dspark
