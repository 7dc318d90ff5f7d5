#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// Which files of a folder are a run's own, and so may be replaced with it.
namespace dspark {

inline constexpr const char* kJournalFile = "journal.jsonl";
inline constexpr const char* kReportFile = "report.html";
inline constexpr const char* kCaptureIndexFile = "captures/index.jsonl";

/// The `writer` in the metadata of `generate`'s captures.
inline constexpr const char* kCaptureWriter = "dspark generate";
inline constexpr std::string_view kReportOpening = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>dspark report</title>
)";

/// Within the run's folder.
inline std::string capture_file_of(const std::string& request) { return "captures/" + request + ".safetensors"; }

/// Whether dspark wrote this JSON file.
bool is_result(const std::filesystem::path& file);
/// Whether dspark wrote this page.
bool is_report(const std::filesystem::path& page);

/// The files that the run in `folder` wrote, by their paths within it, apart from the report, which commands share. Any
/// that tells of others follows them. Refuses a run of another command.
std::vector<std::string> run_files(const std::filesystem::path& folder, const std::string& command);

}  // namespace dspark
