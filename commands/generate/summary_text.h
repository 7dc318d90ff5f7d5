#pragma once

#include <string>

#include "commands/experiment/result_json.h"
#include "commands/generate/generation.h"

namespace dspark {

/// A text prompt and its completion, for a terminal. Control characters other than line ends and tabs show as '?'.
std::string completion_text(const Prompt& prompt, const Completion& completion);

/// The figures of `generate`'s summary.json, as a few lines for people.
std::string generation_text(const ResultJson& summary);

}  // namespace dspark
