#include "commands/reports/html/page.h"

#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include "base/json.h"
#include "commands/reports/html/style.h"
#include "commands/results/output_folder.h"
#include "commands/results/whole_file.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

// The policy is a second defence, after Html's: the page may run no script and fetch nothing.
constexpr std::string_view kMetadata = R"(<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
)";

Html section_of(const fs::path& file, Section (*show)(const ResultJson&)) {
  if (!fs::exists(file)) return {};
  try {
    const ResultJson results = JsonValue::read(file).raw();
    return lay_out(show(results), results);
  } catch (const std::exception& error) {
    // It may be another program's, or another version's.
    spdlog::warn("{} leaves out {}: {}", kReportFile, file.string(), error.what());
    return {};
  }
}

}  // namespace

void write_report(const fs::path& folder) {
  if (folder.empty()) return;
  const fs::path page = folder / kReportFile;
  if (fs::exists(page) && !is_report(page)) {
    spdlog::warn("{} is not dspark's, so it stays, and there is no report", page.string());
    return;
  }
  const Html sections = section_of(folder / kSweepFile, sweep_section) +
                        section_of(folder / kSummaryFile, run_section) + section_of(folder / kBenchFile, bench_section);
  write_whole_file(page, fmt::format("{}{}<style>{}</style></head>\n<body><h1>dspark report</h1>\n{}</body></html>\n",
                                     kReportOpening, kMetadata, kStyleSheet, sections.source()));
}

}  // namespace dspark
