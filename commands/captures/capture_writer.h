#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bf16.h"
#include "commands/results/whole_file.h"

namespace dspark {

/// Fills a folder with captures in vLLM's layout, and their index. At any instant, each line of the index has its file.
class CaptureWriter {
 public:
  static constexpr const char* kIndexFile = "index.jsonl";

  /// Refuses a `name` whose capture would replace a file that no writer made.
  static void check_free(const std::filesystem::path& folder, const std::string& name);

  /// Makes the folder, and removes the captures that an earlier writer left there, but no other file.
  CaptureWriter(std::filesystem::path folder, std::vector<int> tap_layers, int tap_width);

  /// Writes NAME.safetensors, with as many of the tokens as have taps.
  void add(const std::string& name, std::span<const int32_t> tokens, std::span<const Bf16> taps, int prompt_tokens);

 private:
  std::filesystem::path folder_;
  std::vector<int> tap_layers_;
  int tap_width_;
  std::optional<GrowingFile> index_;
};

}  // namespace dspark
