#include <gmock/gmock.h>

#include "tests/support/devices.h"
#include "tests/support/draft_checks.h"
#include "tests/support/formats.h"
#include "tests/support/refusal.h"

namespace dspark::test {
namespace {

class DrafterReload : public OnEachDevice {};
DSPARK_ON_EACH_DEVICE(DrafterReload);

TEST_P(DrafterReload, GivesTheDraftsOfAFreshStartFromTheRecordedRounds) {
  const TinyModel model;
  TinyModel changed = model;
  for (auto& [name, weight] : changed.drafter) std::ranges::reverse(weight.values);
  const SavedModel first(model);
  const SavedModel second(changed);
  const Prompt prompt(model, 20);
  SoloCommunicator world;
  for (const Formats formats : {Formats{}, kFp8Weights, kMxfp4Weights}) {
    SCOPED_TRACE(formats.name());
    LocalDrafter fresh(formats.applied_to(second.setup(GetParam())), world);
    const Draft expected = draft_alone(fresh, prompt);
    LocalDrafter drafter(formats.applied_to(first.setup(GetParam())), world);
    ASSERT_FALSE(identical(draft_alone(drafter, prompt), expected));
    drafter.reload(second.drafter());
    EXPECT_TRUE(identical(draft_alone(drafter, prompt), expected));
  }
}

TEST_P(DrafterReload, RefusesAnotherModelBeforeAnythingChanges) {
  const TinyModel model;
  const SavedModel saved(model);
  const SavedModel other{TinyModel(R"("intermediate_size": 40)")};
  const Prompt prompt(model, 20);
  SoloCommunicator world;
  LocalDrafter drafter(saved.setup(GetParam()), world);
  const Draft before = draft_alone(drafter, prompt);
  EXPECT_THAT([&] { drafter.reload(other.drafter()); }, refuses_with("config.json", "another model"));
  EXPECT_TRUE(identical(draft_alone(drafter, prompt), before));
}

}  // namespace
}  // namespace dspark::test
