#pragma once

#include <string>

#include "dspark/drafter.h"
#include "runtime/experiment.h"

namespace dspark {

/// One line of rounds.jsonl, with its newline.
std::string round_line(const std::string& request, int position, const Draft& draft, int accepted,
                       const ReplayOptions& options);

}  // namespace dspark
