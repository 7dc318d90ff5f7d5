#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "base/mapped_file.h"
#include "tests/commands/replay/scripted_replay.h"
#include "tests/commands/reports/file_size_limit.h"
#include "tests/support/refusal.h"

namespace dspark {
namespace {

using test::refuses_with;
using testing::HasSubstr;

class Resume : public test::ScriptedReplay {
 protected:
  /// Makes an unbroken run to compare with.
  void SetUp() override {
    std::string index;
    for (int i = 0; i < 12; ++i) {
      add_capture(fmt::format("c{:02}", i), 30 + 7 * (i * 5 % 12), i);
      index += fmt::format("{{\"id\": \"c{:02}\", \"group\": {}}}\n", i, i % 2);
    }
    experiment.replay.index = folder.write("index", index);
    experiment.drafter.max_batch = 3;
    unbroken = run();
    unbroken_rounds = saved_rounds();
    output.folder = folder / "broken";
  }

  void at_step(int step, const std::function<void()>& action) {
    drafter.on_step = [=](auto, auto&) mutable {
      if (--step == 0) action();
    };
  }

  void break_off() {
    at_step(40, [] { fail("a peer died"); });
    EXPECT_THROW(run(), RunError);
    output.resume = true;
  }

  /// The partial results must hold some requests. Only the others may be drafted, and the outcome is the unbroken one.
  void expect_resume_to_finish() {
    EXPECT_EQ(saved_summary()["partial"], true);
    size_t rounds = saved_rounds().size();
    EXPECT_GT(rounds, 0);
    EXPECT_LT(rounds, unbroken_rounds.size());

    drafter.on_step = [&](auto step, auto&) { rounds += step.requests; };
    experiment.drafter.max_batch = 5;
    experiment.drafter.timeout = Seconds(1);
    output.resume = true;
    ResultJson summary = run();
    EXPECT_EQ(rounds, unbroken_rounds.size());
    EXPECT_THAT(saved_rounds(), testing::UnorderedElementsAreArray(unbroken_rounds));
    for (const char* key : {"latency_ms", "experiment"}) summary[key] = unbroken[key];
    EXPECT_EQ(summary, unbroken);
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(output.folder), {}), 2);
  }

  ResultJson unbroken;
  std::vector<ResultJson> unbroken_rounds;
};

TEST_F(Resume, AfterAFailure) {
  break_off();
  EXPECT_EQ(saved_summary()["stopped_by"], "a peer died");
  EXPECT_EQ(saved_summary()["rounds"], saved_rounds().size());
  expect_resume_to_finish();
}

TEST_F(Resume, AfterTheShutdownHookOfAnotherThread) {
  at_step(40, [&] { std::thread([&] { shutdown_hook.execute("SIGTERM"); }).join(); });
  run();
  EXPECT_EQ(saved_summary()["stopped_by"], "SIGTERM");
  EXPECT_EQ(saved_summary()["rounds"], saved_rounds().size());
  expect_resume_to_finish();
}

TEST_F(Resume, AfterSigkill) {
  const pid_t child = fork();
  if (child == 0) {
    at_step(40, [] { raise(SIGKILL); });
    run();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  ASSERT_TRUE(WIFSIGNALED(status));
  expect_resume_to_finish();
}

TEST_F(Resume, AfterAFullDisk) {
  {
    const test::FileSizeLimit limit(8000);
    EXPECT_THAT(running(), testing::ThrowsMessage<RunError>(HasSubstr("rounds.jsonl")));
  }
  EXPECT_EQ(saved_summary()["rounds"], saved_rounds().size());
  expect_resume_to_finish();
}

TEST_F(Resume, AfterABadCaptureIsMended) {
  test::TensorMap tensors = test::counting_capture(79, 11);
  tensors["hidden_states"].bytes.replace(0, 2, "\xFF\xFF");
  test::write_safetensors(folder / "captures/c11.safetensors", tensors);
  EXPECT_THAT(running(), refuses_with("c11.safetensors", "NaN"));
  add_capture("c11", 79, 11);
  expect_resume_to_finish();
}

TEST_F(Resume, StartsInAnEmptyFolderAndHasNothingToDoInAFinishedOne) {
  const auto finished = [&] {
    return Replay(experiment, test::two_tap_config(), fingerprint, output).summary_if_complete();
  };
  output.resume = true;
  EXPECT_FALSE(finished().has_value());
  const ResultJson summary = run();
  EXPECT_EQ(summary["rounds"], unbroken["rounds"]);
  EXPECT_EQ(finished().value(), summary);
  add_capture("new", 20);
  EXPECT_FALSE(finished().has_value());
}

TEST_F(Resume, MustBeAskedFor) {
  break_off();
  output.resume = false;
  EXPECT_THAT(running(), refuses_with("earlier results", "--resume"));
}

TEST_F(Resume, RefusesAnotherExperimentAndLosesNothing) {
  break_off();
  const Experiment same = experiment;
  experiment.drafter.tokens = 2;
  EXPECT_THAT(running(), refuses_with("cannot resume", "drafter.tokens is 3", "has 2"));
  experiment = same;
  experiment.sampling.seed = 1;
  EXPECT_THAT(running(), refuses_with("sampling.seed is 0"));
  experiment = same;
  fingerprint = "second";
  EXPECT_THAT(running(), refuses_with("weights have changed"));
  fingerprint = "first";

  add_capture("c00", 30, 500);
  EXPECT_THAT(running(), refuses_with("rounds.jsonl:2", "not the rounds of", "c00.safetensors"));
  test::TensorMap other_taps = test::counting_capture(30);
  other_taps["hidden_states"].bytes[0] = 1;
  test::write_safetensors(folder / "captures/c00.safetensors", other_taps);
  EXPECT_THAT(running(), refuses_with("captures that it counts have changed"));
  add_capture("c00", 30);

  experiment.replay.captures = folder / "out/../captures/";
  expect_resume_to_finish();
}

TEST_F(Resume, RefusesRoundsThatWereEdited) {
  break_off();
  const std::string rounds(MappedFile(output.folder / "rounds.jsonl").text());
  folder.write("broken/rounds.jsonl", rounds.substr(0, rounds.find('\n') + 1));
  EXPECT_THAT(running(), refuses_with("not the rounds of"));
  folder.write("broken/rounds.jsonl", rounds + rounds);
  EXPECT_THAT(running(), refuses_with("already ended"));
  folder.write("broken/rounds.jsonl", rounds.substr(0, rounds.size() - 1));
  EXPECT_THAT(running(), refuses_with("rounds.jsonl", "newline"));
}

}  // namespace
}  // namespace dspark
