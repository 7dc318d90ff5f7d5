#pragma once

#include <functional>

#include "runtime/drafter/local_drafter.h"
#include "tests/support/draft_checks.h"
#include "tests/support/tiny_model.h"

namespace dspark::test {

/// A saved model, loaded by one rank and by the reference.
struct TestedDrafter {
  using Adjust = std::function<void(DrafterSetup&)>;

  TestedDrafter(const TinyModel& model, DeviceKind device, const Adjust& adjust = {})
      : saved(model),
        setup(adjusted(saved.setup(device), adjust)),
        judge(saved, {}, setup.drafter.window),
        drafter(setup, world) {}

  /// Whether a new request's greedy drafts are the reference's.
  testing::AssertionResult drafts_correctly(const Prompt& prompt) {
    return judge.accepts(draft_alone(drafter, prompt), prompt, setup.drafter.draft_tokens(drafter.config()));
  }

  int footprint(int context) const {
    return static_cast<int>(cache_footprint(context, setup.drafter, drafter.config()));
  }
  int page() const { return footprint(1); }

  /// The longest context that the empty cache holds.
  int longest_context() const {
    auto context = static_cast<int>(drafter.cache_tokens());
    while (footprint(context) > drafter.cache_tokens()) --context;
    return context;
  }

  SavedModel saved;
  DrafterSetup setup;
  Judge judge;
  SoloCommunicator world;
  LocalDrafter drafter;

 private:
  static DrafterSetup adjusted(DrafterSetup defaults, const Adjust& adjust) {
    if (adjust) adjust(defaults);
    return defaults;
  }
};

}  // namespace dspark::test
