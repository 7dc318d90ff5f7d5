#pragma once

#include <optional>
#include <span>

#include "commands/generate/prompts.h"
#include "dspark/drafter.h"
#include "runtime/target/target_spec.h"

namespace dspark {

/// What `generate` works out from the configs alone, before any weight is read.
struct Preparation {
  /// Fills in the experiment's defaults that follow the checkpoints. Refuses a drafter that does not fit the target,
  /// and settings that these models cannot meet. `remote` describes a drafter that is not in `drafter.path`.
  explicit Preparation(Experiment given, const std::optional<DrafterInfo>& remote = {});

  int drafts() const { return experiment.drafter.tokens.value(); }

  /// With the batch, the chunks and the cache no larger than these prompts need. Refuses one that a cache of the given
  /// size cannot hold. With no prompts, the sizes are the experiment's.
  TargetSetup target_setup(std::span<const Prompt> prompts) const;
  /// For a local drafter, from the target's options: under a window, it needs less cache.
  DrafterSetup drafter_setup(const RuntimeOptions& runtime) const;

  Experiment experiment;
  TargetConfig target;
  /// Also without drafts, if captures need its taps.
  std::optional<DrafterInfo> drafter;
  /// Unless it is remote.
  std::optional<DrafterConfig> drafter_config;

 private:
  RuntimeOptions runtime_options(std::span<const Prompt> prompts) const;
};

}  // namespace dspark
