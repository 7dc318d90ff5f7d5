#pragma once

#include <filesystem>

#include "commands/experiment/job.h"
#include "commands/experiment/result_json.h"
#include "commands/reports/html/layout.h"

namespace dspark {

// Each shows one result file.
/// The summary.json of `replay` or `generate`.
Section run_section(const ResultJson& summary);
Section sweep_section(const ResultJson& sweep);
Section bench_section(const ResultJson& bench);

inline constexpr const char* kReportFile = "report.html";

/// Shows the result files that are in the output folder, whichever commands wrote them, as one page that needs no
/// other file. So no command owns the page, and each replaces it. A file of that name that dspark did not write is
/// replaced only with `overwrite`. Does nothing without a folder.
void write_report(const OutputOptions& output);

/// Removes dspark's page, before the results that it shows change.
void discard_report(const std::filesystem::path& folder);

}  // namespace dspark
