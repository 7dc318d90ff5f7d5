#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collectives/communicator.h"
#include "commands/experiment/experiment.h"
#include "commands/text/tokenizer.h"
#include "model/target/target_config.h"

namespace dspark {

struct Prompt {
  std::string id;
  std::vector<int32_t> tokens;
  /// 0: `generate.max_new_tokens`.
  int own_new_tokens = 0;
  // Only rank 0 knows these.
  /// Set if it came as text or messages, and so is answered with text too: what a terminal shows before the answer.
  std::optional<std::string> echo;
  /// Empty: none.
  std::string group;

  int max_new_tokens(const GenerateOptions& options) const {
    return own_new_tokens > 0 ? own_new_tokens : options.max_new_tokens;
  }
};

/// Reads `generate.prompt`, or else `generate.prompts`. Refuses, by line, a prompt that is empty, is outside the
/// vocabulary, or with its new tokens exceeds the target's positions.
std::vector<Prompt> read_prompts(const GenerateOptions& options, const TargetConfig& config, Tokenizer& tokenizer);

/// Gives every rank the prompts of rank 0.
void share_prompts(std::vector<Prompt>& prompts, Communicator& world);

}  // namespace dspark
