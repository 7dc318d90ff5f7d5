#pragma once

#include <string>

#include "commands/experiment/result_json.h"
#include "commands/generate/generation.h"

namespace dspark {

/// A text prompt and its completion, for a terminal. Of its control characters, only line ends and tabs stay.
std::string completion_text(const Prompt& prompt, const Completion& completion);

/// The figures of `generate`'s summary.json, as a few lines for people.
std::string generation_text(const ResultJson& summary);

}  // namespace dspark
