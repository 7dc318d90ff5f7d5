#pragma once

#include <string>
#include <vector>

#include "commands/experiment/result_json.h"
#include "commands/reports/text_table.h"

// A sweep.json for people, in a terminal and in the report alike.

namespace dspark {

/// One row for each point.
TextTable sweep_table(const ResultJson& sweep);
/// A row for each group of each point.
TextTable sweep_group_table(const ResultJson& sweep);
/// Sentences on what the table means, and on which point is fastest.
std::vector<std::string> sweep_notes(const ResultJson& sweep);

std::string sweep_text(const ResultJson& sweep);

}  // namespace dspark
