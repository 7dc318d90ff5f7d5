#pragma once

#include <string>

#include "commands/experiment/result_json.h"

namespace dspark {

/// A summary.json's acceptance, in all and by group, for a terminal. It must have rounds.
std::string acceptance_table(const ResultJson& summary);

}  // namespace dspark
