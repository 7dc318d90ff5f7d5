#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/names.h"
#include "commands/experiment/job.h"
#include "runtime/settings/setting.h"

namespace dspark {

enum class Command : uint8_t { kReplay, kGenerate, kBench, kServe, kPlan, kDoctor };
template <>
inline constexpr std::array kNames<Command>{"replay", "generate", "bench", "serve", "plan", "doctor"};

struct CommandLine {
  Command command = Command::kDoctor;
  /// Empty: none.
  std::filesystem::path experiment;
  /// What flags such as `--target` say. They come after the file.
  std::vector<Setting> shorthands;
  /// Each `--set`, as "dotted.key=value".
  std::vector<std::string> overrides;
  OutputOptions output;
  /// `plan --ranks`.
  std::optional<int> ranks;
  /// `bench --profile`.
  bool profile = false;
  /// The answer to `--help` or `--version`. If it is not empty, there is nothing else to do.
  std::string text_to_print;
};

/// Refuses unknown commands, and flags that the command does not take.
CommandLine parse_command_line(int argc, const char* const* argv);

}  // namespace dspark
