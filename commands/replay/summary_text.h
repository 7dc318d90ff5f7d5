#pragma once

#include <string>

#include "commands/experiment/result_json.h"

namespace dspark {

/// The figures of a summary.json, as a short table for people.
std::string summary_text(const ResultJson& summary);

}  // namespace dspark
