#pragma once

#include <cstdint>

#include "commands/generate/generation.h"
#include "commands/results/journal.h"

// What a completion adds to the results of `generate`.
namespace dspark {

uint64_t fingerprint(const Prompt& prompt);

FinishedRequest journal_entry(const Prompt& prompt, const Completion& completion);
/// `text` is only for a prompt that came as text.
RequestFiles files_of(const Prompt& prompt, const Completion& completion, const std::string& text,
                      const GenerateOptions& options, const TargetSpec& target);

}  // namespace dspark
