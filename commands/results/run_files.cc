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
  bool journal = false;
};

bool is_generated_capture(const fs::path& file) {
  try {
    const SafetensorsFile capture(file);
    return capture.metadata().contains("writer") && capture.metadata().at("writer") == kCaptureWriter;
  } catch (const InputError&) {
    return false;
  }
}

/// For a run that has no journal, or a damaged one.
Claims claims_of_summary(const fs::path& folder) try {
  const JsonValue summary = JsonValue::read(folder / kSummaryFile);
  if (!summary["format_version"].present() || !summary["acceptance_by_context"].present()) return {};
  if (summary["captures"].present()) return {.command = "replay"};
  Claims claims{.command = "generate", .index = summary["experiment"]["generate"]["captures"].boolean()};
  if (!claims.index) return claims;
  std::ifstream outputs(folder / kOutputsFile);
  std::vector<nlohmann::json> groups;
  for (std::string line; std::getline(outputs, line) && !outputs.eof();) {
    nlohmann::json output = nlohmann::json::parse(line);
    claims.captures.push_back(capture_file_of(output.at("request")));
    groups.push_back(output["group"]);
  }
  std::ifstream index(folder / kCaptureIndexFile);
  size_t lines = 0;
  for (std::string line; claims.index && std::getline(index, line); ++lines) {
    nlohmann::json entry = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    claims.index = entry.contains("prompt_tokens") && lines < groups.size() && entry["group"] == groups[lines] &&
                   entry.size() == 3 && claims.captures[lines] == capture_file_of(entry.value("id", ""));
  }
  return claims;
} catch (const std::exception&) {
  return {};
}

Claims claims_of(const fs::path& folder) {
  if (!fs::is_regular_file(folder / kJournalFile)) return claims_of_summary(folder);
  Claims claims;
  FileEnd index;
  if (fs::is_regular_file(folder / kCaptureIndexFile)) index.add(MappedFile(folder / kCaptureIndexFile).text());
  const MappedFile journal(folder / kJournalFile);
  auto damaged_lines = std::ranges::count(journal.text(), '\n');
  read_journal(journal.text(), [&](const JournalRecord& record, size_t /*end*/) {
    --damaged_lines;
    claims.journal = true;
    claims.command = record.facts.value("command", claims.command);
    if (!record.file.empty()) claims.captures.push_back(record.file);
    if (record.ends.contains(kCaptureIndexFile) && record.ends.at(kCaptureIndexFile) == index) claims.index = true;
  });
  if (claims.journal && damaged_lines == 0) return claims;
  const Claims others = claims_of_summary(folder);
  if (claims.command.empty()) claims.command = others.command;
  claims.captures.insert(claims.captures.end(), others.captures.begin(), others.captures.end());
  claims.index = claims.index || others.index;
  return claims;
}

}  // namespace

bool is_result(const fs::path& file) try {
  return fs::is_regular_file(file) && JsonValue::read(file)["format_version"].present();
} catch (const InputError&) {
  return false;
}

bool is_report(const fs::path& page) {
  return fs::is_regular_file(page) && MappedFile(page).text().starts_with(kReportOpening);
}

std::vector<std::string> run_files(const fs::path& folder, const std::string& command) {
  Claims claims = claims_of(folder);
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
  if (claims.journal) files.emplace_back(kJournalFile);
  return files;
}

}  // namespace dspark
