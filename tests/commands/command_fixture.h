#pragma once

#include <gmock/gmock.h>

#include <string>
#include <utility>

#include "tests/support/conformance.h"

namespace dspark::test {

/// Runs one command of the `dspark` program on the mla-odd case: on the CPU, unless a flag says otherwise.
class CommandFixture : public testing::Test {
 protected:
  explicit CommandFixture(std::string command, Argv usual_flags = {})
      : command_(std::move(command)), usual_flags_(std::move(usual_flags)) {}

  Argv argv(const std::string& command, const Argv& flags) const {
    return Argv{dspark_program(),
                command,
                ConformanceCase::named("mla-odd").experiment(),
                "--output",
                folder.path(),
                "--overwrite",
                "--set=runtime.device=cpu"} +
           flags;
  }

  /// The command's result file.
  JsonValue result(const Argv& flags, int ranks = 1) const {
    const Argv command = argv(command_, usual_flags_ + flags);
    const Outcome outcome = run(ranks == 1 ? command : mpirun(ranks, command));
    EXPECT_EQ(outcome.status, 0) << outcome;
    return JsonValue::read(folder / (command_ + ".json"));
  }

  /// The message of a command that must be refused on a host that shows no GPU.
  std::string refusal(const Argv& flags) const {
    const Outcome outcome = run(argv(command_, usual_flags_ + flags), {{"CUDA_VISIBLE_DEVICES", ""}});
    EXPECT_EQ(outcome.status, 2) << outcome;
    EXPECT_EQ(outcome.out, "");
    return outcome.err;
  }

  /// The flag that selects a drafter with this config.json and no weights.
  std::string drafter_with(const std::string& config) const {
    return "--set=drafter.path=" + folder.write("drafter/config.json", config).parent_path().string();
  }

  ScratchFolder folder;

 private:
  std::string command_;
  Argv usual_flags_;
};

}  // namespace dspark::test
