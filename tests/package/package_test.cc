#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <fstream>
#include <sstream>

#include "tests/support/conformance.h"
#include "tests/support/tolerances.h"

namespace dspark::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

std::string output_of(const Argv& command) {
  const Outcome outcome = run(command, {}, 3 * kDeadline);
  EXPECT_EQ(outcome.status, 0) << outcome;
  return outcome.out;
}

/// Unpacks this build's package, which holds what `cmake --install` installs, and returns its root.
fs::path unpack_package(const ScratchFolder& folder) {
  const fs::path build = dspark_program().parent_path().parent_path();
  output_of({DSPARK_CPACK, "--config", build / "CPackConfig.cmake", "-B", folder.path(), "-D",
             "CPACK_PACKAGE_FILE_NAME=sdk"});
  fs::remove_all(folder / "_CPack_Packages");
  output_of({"tar", "-C", folder.path(), "-xf", folder / "sdk.tar.gz"});
  return folder / "sdk";
}

TEST(Package, BuildsTheExampleOutsideTheCheckoutAndReproducesMlaSmall) {
  const ScratchFolder folder;
  const fs::path root = unpack_package(folder);
  EXPECT_THAT(output_of({root / "bin/dspark", "--version"}), testing::StartsWith("dspark "));
  fs::copy(source_dir() / "examples/engine_loop", folder / "project");
  output_of({DSPARK_CMAKE, "-S", folder / "project", "-B", folder / "build", "-GNinja",
             "-DCMAKE_PREFIX_PATH=" + root.string(), std::string("-DCMAKE_CXX_FLAGS=") + DSPARK_CXX_FLAGS});
  output_of({DSPARK_CMAKE, "--build", folder / "build"});

  const fs::path files = ConformanceCase::named("mla-small").folder();
  std::stringstream lines;
  for (const std::string name : {"a", "b", "c", "d"}) {
    lines << output_of({folder / "build/engine_loop", files / "drafter", files / "target",
                        files / "captures" / (name + ".safetensors"), "50"});
  }
  const json expected = json::parse(std::ifstream(source_dir() / "tests/conformance/mla-small/expected.json"));
  for (const json& round : expected.at("rounds")) {
    json actual;
    lines >> actual;
    for (const char* key : {"position", "drafts", "accepted"}) ASSERT_EQ(actual.at(key), round.at(key)) << key;
    EXPECT_THAT(actual.at("confidence").get<std::vector<double>>(),
                testing::Pointwise(testing::DoubleNear(kConfidenceTolerance),
                                   round.at("confidence").get<std::vector<double>>()));
  }
  EXPECT_TRUE((lines >> std::ws).eof());

  const Outcome refused = run({folder / "build/engine_loop", files / "drafter", "", "", "50"});
  EXPECT_THAT(refused.err, testing::HasSubstr("target.path"));
}

/// A page's first C++ block as a source file: its includes, then its statements in a function that has what they name.
std::string example_in(const char* page) {
  std::ifstream text(source_dir() / "docs" / page);
  std::string includes = "#include <array>\n";
  std::string statements;
  std::string line;
  while (std::getline(text, line) && line != "```cpp") continue;
  while (std::getline(text, line) && line != "```") (line.starts_with('#') ? includes : statements) += line + '\n';
  EXPECT_FALSE(statements.empty()) << page;
  return includes + "void example(const void* taps, int rows, void* stream, int anchor) {\n" + statements + "}\n";
}

TEST(Package, HeadersCompileTheManualsExamples) {
  const ScratchFolder folder;
  for (const char* page : {"embedding.md", "reference/serving.md"}) {
    output_of({DSPARK_CXX, "-std=c++20", "-fsyntax-only", "-I", source_dir() / "include",
               folder.write("example.cc", example_in(page))});
  }
}

}  // namespace
}  // namespace dspark::test
