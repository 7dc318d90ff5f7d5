#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "collectives/communicator.h"
#include "commands/experiment/experiment.h"
#include "model/target/target_config.h"

namespace dspark {

struct Prompt {
  std::string id;
  std::vector<int32_t> tokens;
  // Only rank 0 knows these.
  /// Whether it came as text, and so is answered with text too.
  bool is_text = false;
  /// Empty: none.
  std::string group;
};

/// Reads `generate.prompts`. Refuses, by line, a prompt that is empty, is outside the vocabulary, or with its new
/// tokens exceeds `max_positions`.
std::vector<Prompt> read_prompts(const GenerateOptions& options, const TargetConfig& config, int max_positions);

/// Gives every rank the prompts of rank 0.
void share_prompts(std::vector<Prompt>& prompts, Communicator& world);

/// Of a byte-level model's tokens. Special ones are left out.
std::string text_of(std::span<const int32_t> tokens);

}  // namespace dspark
