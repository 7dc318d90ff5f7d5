#pragma once

#include <string>
#include <vector>

#include "commands/experiment/result_json.h"

namespace dspark {

inline constexpr const char* kLowAcceptanceHeading =
    "The acceptance length is close to 1: few drafts were accepted. The usual causes:";

/// What may explain it, if the summary.json of a `replay` or `generate` has an acceptance length close to 1. The
/// likeliest cause is first, and those that its experiment rules out are left out. Otherwise empty.
std::vector<std::string> low_acceptance_causes(const ResultJson& summary);

/// Causes as lines for a terminal, under their heading. Empty without any.
std::string low_acceptance_text(const std::vector<std::string>& causes);

}  // namespace dspark
