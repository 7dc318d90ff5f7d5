#include <gmock/gmock.h>
#include <wordexp.h>

#include <fstream>
#include <regex>

#include "launch/experiment_file.h"
#include "tests/support/conformance.h"

namespace dspark::test {
namespace {

namespace fs = std::filesystem;

struct Page {
  fs::path file;
  std::vector<std::string> yaml_blocks;
  /// For each command that names an experiment file, its words from "replay", "bench" or the like on.
  std::vector<Argv> commands;
};

Argv shell_words(const std::string& line) {
  wordexp_t words{};
  if (wordexp(line.c_str(), &words, WRDE_NOCMD) != 0) throw std::runtime_error("cannot split " + line);
  Argv argv(words.we_wordv, words.we_wordv + words.we_wordc);
  wordfree(&words);
  return argv;
}

/// Commands stand in fenced or indented blocks, after any launcher.
Page read_page(const fs::path& file) {
  static const std::regex command_line(R"( ((replay|generate|bench|serve|plan) \S+\.yaml[^#&|>]*))");
  Page page{.file = file};
  std::ifstream text(file);
  std::string fence;
  for (std::string line; std::getline(text, line);) {
    for (std::string more; line.ends_with('\\') && std::getline(text, more);) line.replace(line.size() - 1, 1, more);
    if (line.starts_with("```")) {
      fence = fence.empty() ? line : "";
      if (fence == "```yaml") page.yaml_blocks.emplace_back();
    } else if (fence == "```yaml") {
      page.yaml_blocks.back() += line + '\n';
    } else if (std::smatch found;
               (!fence.empty() || line.starts_with("    ")) && std::regex_search(line, found, command_line)) {
      page.commands.push_back(shell_words(found[1]));
    }
  }
  return page;
}

std::vector<Page> manual() {
  std::vector<Page> pages{read_page(source_dir() / "README.md")};
  for (const fs::path& file : fs::recursive_directory_iterator(source_dir() / "docs")) {
    if (file.extension() == ".md") pages.push_back(read_page(file));
  }
  return pages;
}

/// Refuses unknown flags and keys, and values out of range, but needs no path.
Experiment experiment_of(const Argv& command, const fs::path& file) {
  std::vector argv{"dspark"};
  for (const std::string& word : command) argv.push_back(word.c_str());
  const CommandLine line = parse_command_line(static_cast<int>(argv.size()), argv.data());
  return load_experiment({.experiment = file, .overrides = line.overrides});
}

TEST(Manual, ShowsOnlyFlagsKeysAndShippedFilesThatExist) {
  const ScratchFolder folder;
  for (const Page& page : manual()) {
    SCOPED_TRACE(page.file);
    for (const std::string& block : page.yaml_blocks) {
      EXPECT_NO_THROW(load_experiment({.experiment = folder.write("block.yaml", block)})) << block;
    }
    for (const Argv& command : page.commands) {
      const bool shipped = command[1].starts_with("configs/") || command[1].starts_with("demo/");
      EXPECT_NO_THROW(experiment_of(command, shipped ? source_dir() / command[1] : fs::path()))
          << testing::PrintToString(command);
    }
  }
}

/// A page's experiment.yaml is its first YAML block. The small K3 case stands in for the files that the manual names.
TEST(Manual, ItsCommandsOnExperimentYamlRun) {
  const ConformanceCase& k3 = ConformanceCase::named("k3-small");
  const ScratchFolder made;
  const Outcome capturing =
      run({dspark_program(), "generate", k3.experiment(), "--set=generate.captures=true", "--output", made.path()});
  ASSERT_EQ(capturing.status, 0) << capturing;
  const std::map<std::string, fs::path> stand_ins{
      {"Kimi-K3-DSpark", k3.folder() / "drafter"},          {"Kimi-K3", k3.folder() / "target"},
      {"Inferact/Kimi-K3-DSpark", k3.folder() / "drafter"}, {"moonshotai/Kimi-K3", k3.folder() / "target"},
      {"prompts.jsonl", k3.folder() / "prompts.jsonl"},     {"captures", made / "captures"},
      {"index.jsonl", made / "captures/index.jsonl"}};
  int ran = 0;
  for (const Page& page : manual()) {
    if (page.yaml_blocks.empty()) continue;
    const ScratchFolder folder;
    for (const auto& [name, file] : stand_ins) {
      fs::create_directories((folder / name).parent_path());
      fs::create_symlink(file, folder / name);
    }
    const fs::path experiment = folder.write("experiment.yaml", page.yaml_blocks.front());
    for (const Argv& command : page.commands) {
      if (command[1] != experiment.filename()) continue;
      // The service's examples name other hosts, and it has tests of its own.
      if (command[0] == "serve" || experiment_of(command, experiment).drafts_remotely()) continue;
      const Outcome outcome = run(Argv{"env", "--chdir", folder.path(), dspark_program()} + command);
      EXPECT_EQ(outcome.status, 0) << page.file << testing::PrintToString(command) << outcome;
      ++ran;
    }
  }
  EXPECT_GE(ran, 8);
}

}  // namespace
}  // namespace dspark::test
