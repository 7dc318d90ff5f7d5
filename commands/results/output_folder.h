#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <vector>

#include "commands/experiment/job.h"
#include "commands/experiment/result_json.h"
#include "commands/results/spool.h"

namespace dspark {

inline constexpr const char* kSummaryFile = "summary.json";
inline constexpr const char* kRoundsFile = "rounds.jsonl";
inline constexpr const char* kOutputsFile = "outputs.jsonl";
inline constexpr const char* kBenchFile = "bench.json";
inline constexpr const char* kSweepFile = "sweep.json";

/// A command's claim on its files in `--output`. Other commands' files may share the folder.
class OutputFolder {
 public:
  /// Makes the folder but changes no result, so call it before any slow work. Refuses a folder that cannot be written,
  /// `files` that a running job has claimed and, unless asked to overwrite, `files` that exist.
  OutputFolder(const OutputOptions& options, const std::vector<std::string>& files);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  /// False without `--output`.
  bool wanted() const { return !folder_.empty(); }
  const std::filesystem::path& path() const { return folder_; }
  std::filesystem::path operator/(const std::string& file) const { return folder_ / file; }

  /// Replaces the file in one step. Does nothing without `--output`.
  void write(const std::string& file, const ResultJson& json) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path lock_file_;
  OpenFile lock_{nullptr, &std::fclose};
};

}  // namespace dspark
