#include "tests/launch/long_replay.h"

#include <fstream>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "tests/support/conformance.h"

namespace dspark::test {
namespace {

const ConformanceCase& small_case() { return ConformanceCase::named("mla-small"); }

pid_t read_pid(const std::filesystem::path& file) {
  pid_t pid = 0;
  if (!(std::ifstream(file) >> pid)) fail("{} holds no process id", file.string());
  return pid;
}

}  // namespace

LongReplay::LongReplay(int captures) {
  for (const char* name : {"captures", "pids"}) std::filesystem::create_directory(folder_ / name);
  for (int i = 0; i < captures; ++i) {
    // The short one comes first, so that results appear early.
    std::filesystem::create_symlink(small_case().folder() / "captures" / (i == 0 ? "b.safetensors" : "a.safetensors"),
                                    folder_ / "captures" / fmt::format("{:05}.safetensors", i));
  }
}

Argv LongReplay::command(const Argv& flags) const {
  const Argv note_pid{"sh", "-c", R"(echo $$ > "$0/${PMIX_RANK:-0}" && exec "$@")", folder_ / "pids"};
  const Argv replay{dspark_program(),
                    "replay",
                    small_case().experiment(),
                    "--output",
                    output(),
                    "--set=replay.captures=" + (folder_ / "captures").string(),
                    "--set=runtime.device=cpu",
                    fmt::format("--set=runtime.timeout_s={}", kTimeout.count())};
  return note_pid + replay + flags;
}

bool LongReplay::saves_a_request(const std::function<bool()>& has_ended) const {
  const auto saved = [&] { return std::ifstream(output() / "rounds.jsonl").peek() != EOF; };
  return eventually([&] { return saved() || has_ended(); }) && saved();
}

testing::AssertionResult LongReplay::gets_going(Process& job) const {
  if (saves_a_request([&] { return !job.running(); })) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the job saved no request:\n" << job.err();
}

pid_t LongReplay::pid_of(int rank) const { return read_pid(folder_ / "pids" / std::to_string(rank)); }

bool LongReplay::has_no_ranks() const {
  std::set<pid_t> ranks;
  for (const auto& file : std::filesystem::directory_iterator(folder_ / "pids")) ranks.insert(read_pid(file));
  return live_processes([&](pid_t pid) { return ranks.contains(pid); }).empty();
}

testing::AssertionResult LongReplay::is_partial(const std::string& reason) const {
  const JsonValue summary = JsonValue::read(output() / "summary.json");
  if (!summary["partial"].boolean()) return testing::AssertionFailure() << "the summary is not marked as partial";
  const std::string stopped_by = summary["stopped_by"].text_or("nothing");
  if (stopped_by.find(reason) == std::string::npos) return testing::AssertionFailure() << "stopped by " << stopped_by;

  int64_t rounds = 0;
  std::ifstream lines(output() / "rounds.jsonl");
  for (std::string line; std::getline(lines, line); ++rounds) JsonValue::parse(line, "rounds.jsonl");
  if (rounds == summary["rounds"].integer(1)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the summary does not count the " << rounds << " rounds of rounds.jsonl";
}

}  // namespace dspark::test
