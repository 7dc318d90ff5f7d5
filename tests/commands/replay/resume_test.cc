#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "base/mapped_file.h"
#include "tests/commands/replay/scripted_replay.h"
#include "tests/commands/results/file_size_limit.h"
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
    experiment.runtime.max_batch = 3;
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
    experiment.runtime.max_batch = 5;
    experiment.runtime.timeout = Seconds(1);
    output.resume = true;
    ResultJson summary = run();
    EXPECT_EQ(rounds, unbroken_rounds.size());
    EXPECT_THAT(saved_rounds(), testing::UnorderedElementsAreArray(unbroken_rounds));
    EXPECT_THAT(to_text(summary["warnings"]), HasSubstr("runtime.max_batch 3 and 5"));
    for (const char* key : {"latency_ms", "experiment", "warnings"}) summary[key] = unbroken[key];
    EXPECT_EQ(nlohmann::json(summary), nlohmann::json(unbroken));
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(output.folder), {}), 3);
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
    EXPECT_THAT(running(), testing::ThrowsMessage<RunError>(HasSubstr("cannot write")));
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
  output.resume = true;
  EXPECT_TRUE(needs_drafter());
  const ResultJson summary = run();
  EXPECT_EQ(summary["rounds"], unbroken["rounds"]);
  EXPECT_FALSE(needs_drafter());
  EXPECT_EQ(run(), summary);
  add_capture("new", 20);
  EXPECT_TRUE(needs_drafter());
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

  test::TensorMap other_taps = test::counting_capture(30);
  other_taps["hidden_states"].bytes[300] = 1;
  for (const test::TensorMap& changed : {test::counting_capture(30, 500), other_taps}) {
    test::write_safetensors(folder / "captures/c00.safetensors", changed);
    EXPECT_THAT(running(), refuses_with("c00.safetensors", "have changed since it was replayed"));
  }
  add_capture("c00", 30);
  const std::string index(MappedFile(experiment.replay.index).text());
  folder.write("index", R"({"id": "c00", "group": "new"})");
  EXPECT_THAT(running(), refuses_with("c00.safetensors", R"(group was "0", but is now "new")"));
  folder.write("index", index);

  experiment.replay.captures = folder / "out/../captures/";
  expect_resume_to_finish();
}

TEST_F(Resume, RefusesFilesThatWereEdited) {
  break_off();
  const std::string rounds(MappedFile(output.folder / "rounds.jsonl").text());
  for (const std::string& edited : {rounds.substr(0, 100), rounds + rounds, ' ' + rounds.substr(1)}) {
    folder.write("broken/rounds.jsonl", edited);
    EXPECT_THAT(running(), refuses_with("rounds.jsonl is not as the run wrote it"));
  }
  folder.write("broken/rounds.jsonl", rounds);
  std::string journal(MappedFile(output.folder / "journal.jsonl").text());
  journal[journal.find('\n') + 50] ^= 1;
  folder.write("broken/journal.jsonl", journal);
  EXPECT_THAT(running(), refuses_with("journal.jsonl:2: the line is damaged"));
}

TEST_F(Resume, AfterAKillAtAnyPointOfSavingARequest) {
  break_off();
  const std::string rounds(MappedFile(output.folder / "rounds.jsonl").text());
  std::string journal(MappedFile(output.folder / "journal.jsonl").text());
  journal.resize(journal.rfind('\n', journal.size() - 2) + 1);  // Without why it stopped.
  const size_t before = rounds.find(R"({"request":)" + to_text(saved_rounds().back()["request"]));
  for (const auto& [journal_bytes, rounds_bytes] :
       {std::pair{journal.size() - 9, before}, {journal.size(), before}, {journal.size(), rounds.size() - 9}}) {
    folder.write("broken/journal.jsonl", journal.substr(0, journal_bytes));
    folder.write("broken/rounds.jsonl", rounds.substr(0, rounds_bytes));
    EXPECT_EQ(run()["acceptance_by_context"], unbroken["acceptance_by_context"]);
    EXPECT_THAT(saved_rounds(), testing::UnorderedElementsAreArray(unbroken_rounds));
  }
}

TEST_F(Resume, KeepsTheStepsOfEarlierRunsInTheMeanBatch) {
  at_step(unbroken["latency_ms"]["steps"].get<int>() - 2, [] { fail("a peer died"); });
  EXPECT_THROW(run(), RunError);
  output.resume = true;
  // Only the last requests run again, and alone they would have a batch of 1.
  EXPECT_GT(run()["latency_ms"]["mean_batch"], 2);
}

TEST_F(Resume, AFileThatIsRemovedDuringTheRunEndsIt) {
  for (const char* name : {"rounds.jsonl", "journal.jsonl"}) {
    output.folder = folder / "removed" / name;
    at_step(40, [&] { std::filesystem::remove(output.folder / name); });
    EXPECT_THAT(running(), testing::ThrowsMessage<RunError>(HasSubstr(name + std::string(" was changed or removed"))));
  }
}

}  // namespace
}  // namespace dspark
