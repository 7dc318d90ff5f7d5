#include "commands/reports/run_summary.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "commands/reports/html/page.h"
#include "commands/results/whole_file.h"

namespace dspark {

RunSummary::RunSummary(const OutputFolder& folder, std::function<ResultJson()> figures, ResultJson facts)
    : folder_(folder), figures_(std::move(figures)), facts_(std::move(facts)) {
  if (folder_.wanted()) discard_report(folder_.path());
}

void RunSummary::start_anew(std::initializer_list<const char*> results) const {
  // In this order, no summary ever lies beside another run's results.
  std::filesystem::remove(folder_ / kSummaryFile);
  for (const char* file : results) write_whole_file(folder_ / file, "");
}

void RunSummary::save_partial() const { folder_.write(kSummaryFile, json(/*partial=*/true)); }

ResultJson RunSummary::complete() const {
  ResultJson last = json(/*partial=*/false);
  if (!stopped_) folder_.write(kSummaryFile, last);
  return last;
}

void RunSummary::stop(const std::string& reason) noexcept {
  stopped_ = true;
  try {
    facts_["stopped_by"] = reason;
    save_partial();
  } catch (const std::exception& error) {
    spdlog::warn("{}", error.what());
  }
}

ResultJson RunSummary::json(bool partial) const {
  ResultJson summary{{"format_version", kResultFormatVersion}, {"partial", partial}};
  summary.update(figures_());
  summary.update(facts_, /*merge_objects=*/true);
  return summary;
}

}  // namespace dspark
