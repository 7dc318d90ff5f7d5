#include <gtest/gtest.h>
#include <nlohmann/json.hpp>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "base/mapped_file.h"
#include "commands/reports/text_table.h"
#include "commands/results/output_folder.h"
#include "commands/results/whole_file.h"
#include "tests/commands/reports/file_size_limit.h"
#include "tests/support/process.h"
#include "tests/support/refusal.h"
#include "tests/support/scratch_folder.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;
using test::refuses_with;
using testing::HasSubstr;
using testing::ThrowsMessage;

class ResultFiles : public testing::Test {
 protected:
  std::string content() const { return std::string(MappedFile(file).text()); }
  auto entries() const { return std::distance(fs::directory_iterator(folder.path()), {}); }

  test::ScratchFolder folder;
  fs::path file = folder.write("r.json", "old\n");
};

int64_t bytes_written_by_this_process() {
  std::ifstream counters("/proc/self/io");
  std::string name;
  int64_t count = -1;
  while (counters >> name >> count && name != "wchar:") {
  }
  return count;
}

TEST_F(ResultFiles, AFullDiskLeavesTheOldContents) {
  {
    const test::FileSizeLimit limit(10);
    EXPECT_THAT([&] { write_whole_file(file, "more than ten bytes"); }, ThrowsMessage<RunError>(HasSubstr("r.json")));
    GrowingFile growing(file);
    growing.append("one\n");
    EXPECT_THAT([&] { growing.append("two\n"); }, ThrowsMessage<RunError>(HasSubstr("r.json")));
  }
  EXPECT_EQ(content(), "old\none\n");
  EXPECT_EQ(entries(), 1);
}

TEST_F(ResultFiles, GrowingWritesEachByteTwiceAtMost) {
  const int64_t before = bytes_written_by_this_process();
  std::string expected = "old\n";
  GrowingFile growing(file);
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    growing.append(std::string(100'000, letter));
    expected.append(100'000, letter);
    ASSERT_TRUE(content() == expected) << letter;
  }
  EXPECT_LE(bytes_written_by_this_process() - before, 2 * std::ssize(expected));
}

TEST_F(ResultFiles, AKillLeavesOnlyWholePieces) {
  constexpr size_t kPiece = 1'000'003;
  for (int attempt = 0; attempt < 20; ++attempt) {
    write_whole_file(file, "");
    const pid_t writer = fork();
    ASSERT_NE(writer, -1);
    if (writer == 0) {
      GrowingFile growing(file);
      for (int i = 0; i < 100; ++i) growing.append(std::string(kPiece, 'x'));
      _exit(0);
    }
    EXPECT_TRUE(test::eventually([&] { return !fs::is_empty(file); }));
    std::this_thread::sleep_for(std::chrono::microseconds(137 * attempt));
    kill(writer, SIGKILL);
    waitpid(writer, nullptr, 0);
    ASSERT_EQ(fs::file_size(file) % kPiece, 0);
  }
}

TEST_F(ResultFiles, AreReplacedOnlyOnRequestAndOnlyWhenWritten) {
  EXPECT_THAT([&] { OutputFolder({folder.path()}, {"r.json"}); }, refuses_with("r.json", "--overwrite"));
  {
    const OutputFolder output({.folder = folder.path(), .overwrite = true}, {"r.json"});
    EXPECT_EQ(content(), "old\n");
    output.write("r.json", {{"path", "caf\xE9"}, {"share", as_printed(0.7F)}});
  }
  EXPECT_EQ(content(), "{\n  \"path\": \"caf\uFFFD\",\n  \"share\": 0.7\n}\n");
  EXPECT_EQ(entries(), 1);
}

TEST_F(ResultFiles, CommandsShareAFolderButNotAFile) {
  const OutputFolder first({folder.path()}, {"a.json"});
  EXPECT_NO_THROW(OutputFolder({folder.path()}, {"b.json"}));
  EXPECT_THAT([&] { OutputFolder({folder.path()}, {"a.json"}); }, refuses_with("another job"));
}

TEST_F(ResultFiles, OfReplayAndGenerateNeverReplaceEachOther) {
  const auto replay = [&] { OutputFolder({.folder = folder.path(), .overwrite = true}, {kSummaryFile}); };
  const auto generate = [&] {
    OutputFolder({.folder = folder.path(), .overwrite = true}, {kSummaryFile, kOutputsFile});
  };
  folder.write(kSummaryFile, "{}");
  EXPECT_NO_THROW(replay());
  EXPECT_THAT(generate, refuses_with("results of `replay`"));
  folder.write(kOutputsFile, "");
  EXPECT_NO_THROW(generate());
  EXPECT_THAT(replay, refuses_with("results of `generate`"));
}

TEST_F(ResultFiles, AnUnusableFolderIsRefusedAtOnce) {
  EXPECT_THAT([&] { OutputFolder({file / "out"}, {"a.json"}); }, refuses_with("cannot write to", "r.json/out"));
}

TEST(TextTable, AlignsNumbersRightAndTextLeft) {
  TextTable table({"name", "ms", "note"});
  table.add({"café", "1.5", "a\x1B[2J"});
  table.add({"longest", "100.0"});
  EXPECT_EQ(table.text(),
            "name        ms  note\n"
            "café       1.5  a?[2J\n"
            "longest  100.0\n");
}

}  // namespace
}  // namespace dspark
