#pragma once

#include <optional>
#include <string>

#include "commands/experiment/experiment.h"
#include "dspark/drafter.h"

namespace dspark {

/// One line of rounds.jsonl, with its newline.
std::string round_line(const std::string& request, int position, const Draft& draft, int accepted,
                       const ReplayOptions& options, std::optional<int> verified = {});

}  // namespace dspark
