#include "commands/results/run_files.h"

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/json.h"
#include "base/mapped_file.h"
#include "commands/results/journal_file.h"
#include "commands/results/output_folder.h"
#include "model/checkpoint/safetensors.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

/// What a run's own files say about it.
struct Claims {
  /// Empty: there is no run.
  std::string command;
  std::vector<std::string> captures;
  /// Whether the index is as the run left it. One that has been edited is the user's.
  bool index = false;
};

bool is_generated_capture(const fs::path& file) {
  try {
    const SafetensorsFile capture(file);
    return capture.metadata().contains("writer") && capture.metadata().at("writer") == kCaptureWriter;
  } catch (const InputError&) {
    return false;
  }
}

Claims claims_of_journal(const fs::path& folder) {
  Claims claims;
  FileEnd index;
  if (fs::is_regular_file(folder / kCaptureIndexFile)) index.add(MappedFile(folder / kCaptureIndexFile).text());
  read_journal(MappedFile(folder / kJournalFile).text(), [&](const JournalRecord& record, size_t /*end*/) {
    claims.command = record.facts.value("command", claims.command);
    if (!record.file.empty()) claims.captures.push_back(record.file);
    if (record.ends.contains(kCaptureIndexFile) && record.ends.at(kCaptureIndexFile) == index) claims.index = true;
  });
  return claims;
}

/// Of a run that has no journal.
Claims claims_of_summary(const fs::path& folder) try {
  const JsonValue summary = JsonValue::read(folder / kSummaryFile);
  if (!summary["format_version"].present() || !summary["acceptance_by_context"].present()) return {};
  if (summary["captures"].present()) return {.command = "replay"};
  Claims claims{.command = "generate", .index = summary["experiment"]["generate"]["captures"].boolean()};
  if (!claims.index) return claims;
  std::ifstream outputs(folder / kOutputsFile);
  for (std::string line; std::getline(outputs, line);) {
    claims.captures.push_back(capture_file_of(nlohmann::json::parse(line).at("request")));
  }
  std::ifstream index(folder / kCaptureIndexFile);
  size_t lines = 0;
  for (std::string line; claims.index && std::getline(index, line); ++lines) {
    const nlohmann::json entry = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    claims.index = entry.size() == 2 && entry.contains("prompt_tokens") && lines < claims.captures.size() &&
                   claims.captures[lines] == capture_file_of(entry.value("id", ""));
  }
  return claims;
} catch (const std::exception&) {
  return {};
}

}  // namespace

bool is_report(const fs::path& page) {
  return fs::is_regular_file(page) && MappedFile(page).text().starts_with(kReportOpening);
}

std::vector<std::string> run_files(const fs::path& folder, const std::string& command) {
  Claims claims = fs::is_regular_file(folder / kJournalFile) ? claims_of_journal(folder) : Claims();
  const bool has_journal = !claims.command.empty();
  if (!has_journal) claims = claims_of_summary(folder);
  if (claims.command.empty()) return {};
  if (claims.command != command) {
    refuse("{} holds the results of `{}`, which this run would destroy; choose another --output", folder.string(),
           claims.command);
  }
  std::vector<std::string> files = std::move(claims.captures);
  std::erase_if(files, [&](const fs::path& file) {
    return file.parent_path() != fs::path(kCaptureIndexFile).parent_path() || !is_generated_capture(folder / file);
  });
  if (claims.index) files.emplace_back(kCaptureIndexFile);
  if (command == "generate") files.emplace_back(kOutputsFile);
  files.insert(files.end(), {kRoundsFile, kSummaryFile});
  if (has_journal) files.emplace_back(kJournalFile);
  return files;
}

}  // namespace dspark
