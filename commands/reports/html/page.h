#pragma once

#include <filesystem>

#include "commands/experiment/result_json.h"
#include "commands/reports/html/layout.h"
#include "commands/results/run_files.h"

namespace dspark {

// Each shows one result file.
/// The summary.json of `replay` or `generate`.
Section run_section(const ResultJson& summary);
Section sweep_section(const ResultJson& sweep);
Section bench_section(const ResultJson& bench);

/// Shows the result files that are in the output folder, whichever commands wrote them, as one page that needs no
/// other file. So no command owns the page, and each replaces it. A file of that name that dspark did not write stays.
/// Does nothing without a folder.
void write_report(const std::filesystem::path& folder);

}  // namespace dspark
