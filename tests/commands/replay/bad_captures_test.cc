#include "commands/replay/summary_text.h"
#include "tests/commands/replay/scripted_replay.h"
#include "tests/support/refusal.h"

namespace dspark {
namespace {

using test::refuses_with;
using testing::HasSubstr;

class BadCapture : public test::ScriptedReplay {
 protected:
  void cut_off(const std::string& name) const {
    add_capture(name, 20);
    std::filesystem::resize_file(folder / "captures" / (name + ".safetensors"), 200);
  }

  /// Its first rounds are sound.
  void add_infinite_tap(const std::string& name) const {
    test::TensorMap tensors = test::counting_capture(40);
    tensors["hidden_states"].bytes.replace(25UL * 8 * sizeof(Bf16), sizeof(Bf16), "\x80\x7F");
    test::write_safetensors(folder / "captures" / (name + ".safetensors"), tensors);
  }
};

TEST_F(BadCapture, AmongThousandsIsNamedBeforeAnyRoundOrSkippedAndCounted) {
  for (int i = 0; i < 2000; ++i) add_capture(fmt::format("hs_{}", i), 8);
  cut_off("hs_987");
  int steps = 0;
  drafter.on_step = [&](auto, auto&) { ++steps; };
  EXPECT_THAT(running(), refuses_with("hs_987.safetensors: cut off", "replay.skip_bad"));
  EXPECT_EQ(steps, 0);

  experiment.replay.skip_bad = true;
  output = {};
  const ResultJson summary = run();
  EXPECT_EQ(summary["requests"], 1999);
  EXPECT_EQ(summary["skipped"], 1);
  EXPECT_EQ(summary["skipped_captures"][0]["name"], "hs_987");
  EXPECT_THAT(summary["skipped_captures"][0]["cause"].get<std::string>(), HasSubstr("cut off"));
  EXPECT_THAT(summary_text(summary), HasSubstr(R"(Skipped as bad: 1 of 2000 captures, such as "hs_987")"));
}

TEST_F(BadCapture, FoundMidwayLeavesNoRoundBehindAndChangesNoOther) {
  for (const char* name : {"a", "c", "d"}) add_capture(name, 60, name[0]);
  experiment.runtime.max_batch = 2;
  const ResultJson clean = run();
  const std::vector<ResultJson> clean_rounds = saved_rounds();

  add_infinite_tap("b");
  output.overwrite = true;
  EXPECT_THAT(running(), refuses_with("b.safetensors: the taps of position 25"));
  EXPECT_EQ(saved_summary(), clean);
  experiment.replay.skip_bad = true;
  const ResultJson summary = run();
  EXPECT_EQ(summary["skipped"], 1);
  EXPECT_EQ(summary, saved_summary());
  EXPECT_THAT(saved_rounds(), testing::UnorderedElementsAreArray(clean_rounds));
  for (const char* key : {"rounds", "acceptance_interval", "acceptance_by_context", "acceptance_by_confidence"}) {
    EXPECT_EQ(summary[key], clean[key]) << key;
  }
}

TEST_F(BadCapture, MayBeSkippedAndLaterMendedOnResuming) {
  add_capture("a", 20);
  add_infinite_tap("b");
  experiment.runtime.max_batch = 1;
  EXPECT_THROW(run(), InputError);
  output.resume = true;
  experiment.replay.skip_bad = true;
  const ResultJson skipping = run();
  EXPECT_EQ(skipping["skipped"], 1);
  EXPECT_FALSE(needs_drafter());
  EXPECT_EQ(run(), skipping);

  add_capture("b", 40);
  const ResultJson mended = run();
  EXPECT_EQ(mended["skipped"], 0);
  EXPECT_EQ(mended["requests"], 2);
}

TEST_F(BadCapture, IsOneThatChangesInFlightOrBeforeItsTurn) {
  for (const char* name : {"a", "b", "c"}) add_capture(name, 40);
  experiment.runtime.max_batch = 1;
  experiment.replay.skip_bad = true;
  drafter.on_open = [&, first = true](const RequestOptions&) mutable {
    if (!std::exchange(first, false)) return;
    add_capture("a", 41);
    add_capture("b", 5);
  };
  const ResultJson summary = run();
  EXPECT_EQ(summary["requests"], 1);
  EXPECT_THAT(to_text(summary["skipped_captures"]),
              testing::ContainsRegex("a.safetensors changed during.*b.safetensors changed during"));
  for (const ResultJson& round : saved_rounds()) EXPECT_EQ(round["request"], "c");
}

TEST_F(BadCapture, IsNotOneWhoseIndexChanges) {
  for (const char* name : {"a", "b"}) add_capture(name, 40);
  experiment.runtime.max_batch = 1;
  experiment.replay.skip_bad = true;
  experiment.replay.index = folder.write("index", "{\"id\": \"a\"}\n{\"id\": \"b\"}");
  drafter.on_open = [&](const RequestOptions&) { folder.write("index", "{\"id\": \"b\"}\n{\"id\": \"a\"}\n"); };
  EXPECT_THAT(running(), refuses_with("index changed during the run"));
  EXPECT_EQ(saved_summary()["skipped"], 0);
}

TEST_F(BadCapture, AllAreCountedButOnlyAHundredNamed) {
  for (int i = 0; i < 101; ++i) cut_off(std::to_string(i));
  experiment.replay.skip_bad = true;
  EXPECT_THAT(running(), refuses_with("every capture is bad", "0.safetensors: cut off"));
  add_capture("good", 8);
  experiment.replay.index = folder.write("index", R"({"id": "good"}
                                                     {"id": "removed"})");
  const ResultJson summary = run();
  EXPECT_EQ(summary["skipped"], 101);
  EXPECT_EQ(summary["skipped_captures"].size(), 100);
}

}  // namespace
}  // namespace dspark
