// The costliest file of each kind that the limits let a reader start on. Files are written in pieces, because this
// process's own memory counts towards its commands' peaks.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <fstream>

#include "tests/support/conformance.h"
#include "tests/support/sanitizer.h"

namespace dspark::test {
namespace {

namespace fs = std::filesystem;

/// `opening`, then `piece` so many times with its number in place of any `{}`, then `closing`.
struct Text {
  std::string_view opening;
  std::string_view piece;
  int pieces = 0;
  std::string_view closing;
};

struct BadFile {
  const char* name;
  const char* file;
  Text text;
  const char* cause;

  friend void PrintTo(const BadFile& bad, std::ostream* stream) { *stream << bad.name; }
};

constexpr const char* kConfig = "drafter/config.json";
constexpr const char* kShard = "drafter/model-00001-of-00003.safetensors";
constexpr const char* kShardIndex = "drafter/model.safetensors.index.json";
constexpr const char* kCapture = "captures/bad.safetensors";
constexpr const char* kReplayIndex = "index.jsonl";
constexpr const char* kExperiment = "experiment.yaml";

constexpr Text kManyNumbers{R"({"a": [)", "0,", 8'000'000, "0]}"};
constexpr Text kManyKeys{"{", R"("a key that is too long to be inlined {}":0,)", 330'000, R"("z": 0)"};
constexpr Text kDeep{R"({"a": )", "[", 8'000'000, ""};
constexpr Text kHuge{R"({"a": ")", "0123456789012345678901234567890123456789", 6'000'000, "\"}"};

constexpr BadFile kBadFiles[] = {
    {"ConfigOfManyNumbers", kConfig, kManyNumbers, "values"},
    {"ConfigOfManyKeys", kConfig, kManyKeys, "not valid JSON"},
    {"DeepConfig", kConfig, kDeep, "64"},
    {"HugeConfig", kConfig, kHuge, "16 MiB"},
    {"HeaderOfManyNumbers", kShard, kManyNumbers, "values"},
    {"HeaderOfManyKeys", kShard, kManyKeys, "not valid JSON"},
    {"DeepHeader", kCapture, kDeep, "64"},
    {"HugeHeader", kShard, kHuge, "16 MiB"},
    {"OverflowingShape",
     kCapture,
     {R"({"hidden_states": {"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]}})"},
     "hidden_states"},
    {"OverflowingOffsets",
     kCapture,
     {R"({"hidden_states": {"dtype": "U8", "shape": [2], "data_offsets": [18446744073709551615, 1]}})"},
     "hidden_states"},
    {"ShardThatLeavesItsFolder",
     kShardIndex,
     {R"({"weight_map": {)", R"("a.tensor.with.a.long.name.as.an.expert.of.kimi.k3.has.{}.weight_packed": "a",)",
      999'000, R"("z": "../a"}})"},
     "../a"},
    {"ShardIndexOfManyNames", kShardIndex, {R"({"weight_map": {)", R"("{}": "a",)", 5'000'000, "}}"}, "2000000 keys"},
    {"HugeShardIndex", kShardIndex, kHuge, "96 MiB"},
    {"ReplayIndexOfManyNumbers", kReplayIndex, {R"({"loss_mask": [)", "0,", 4'000'000, "0]}"}, "values"},
    {"HugeReplayIndexLine", kReplayIndex, kHuge, "8388608 bytes"},
    {"AliasBomb",
     kExperiment,
     {"bench:\n  batch: &a [&b [1, 1], &c [*b, *b, *b, *b], &d [*c, *c, *c, *c]", ", &d [*d, *d, *d, *d]", 200, "]"},
     "bench.batch"},
    {"DeepExperiment", kExperiment, {"bench: ", "[", 60'000, ""}, "only plain values"},
    {"HugeExperiment", kExperiment, kHuge, "64 KiB"},
};

void write(const fs::path& file, const Text& text) {
  const bool has_length = file.extension() == ".safetensors";
  uint64_t length = 0;
  std::ofstream stream(file, std::ios::binary);
  stream.seekp(has_length ? sizeof length : 0) << text.opening;
  for (int i = 0; i < text.pieces; ++i) stream << fmt::format(fmt::runtime(text.piece), i);
  stream << text.closing;
  if (!has_length) return;
  length = static_cast<uint64_t>(stream.tellp()) - sizeof length;
  stream.seekp(0).write(reinterpret_cast<const char*>(&length), sizeof length);
}

class Refusal : public testing::TestWithParam<BadFile> {};

TEST_P(Refusal, NamesTheFileAndTheCauseInLittleMemory) {
  const BadFile& bad = GetParam();
  const ScratchFolder folder;
  fs::copy(ConformanceCase::named("mla-odd").folder(), folder.path(), fs::copy_options::recursive);
  write(folder / bad.file, bad.text);

  Argv replay{dspark_program(), "replay", folder / kExperiment, "--set=runtime.device=cpu"};
  if (fs::exists(folder / kReplayIndex)) replay.push_back("--set=replay.index=" + (folder / kReplayIndex).string());
  const Stopwatch stopwatch;
  const Outcome outcome = run(replay);
  RecordProperty("cost", fmt::format("{:.0f} ms, {} MB", stopwatch.elapsed_ms(), outcome.peak_bytes / 1'000'000));

  EXPECT_EQ(outcome.status, 2) << outcome;
  EXPECT_THAT(outcome.err, testing::AllOf(testing::HasSubstr(bad.file), testing::HasSubstr(bad.cause)));
  EXPECT_LT(outcome.err.size(), 2000);
  if (!kAddressSanitizer) {
    // In a CUDA build, the libraries take 200 MB before the program starts.
    EXPECT_LT(outcome.peak_bytes - run({dspark_program(), "--version"}).peak_bytes, 100'000'000);
  }
}

INSTANTIATE_TEST_SUITE_P(BadFiles, Refusal, testing::ValuesIn(kBadFiles), testing::PrintToStringParamName());

}  // namespace
}  // namespace dspark::test
