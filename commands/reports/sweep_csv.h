#pragma once

#include <filesystem>
#include <string>

#include "commands/experiment/result_json.h"

namespace dspark {

inline constexpr const char* kSweepCsvFile = "sweep.csv";

/// A row for each point of sweep.json, and one for each of its groups.
std::string sweep_csv(const ResultJson& sweep);
/// Whether dspark wrote this file.
bool is_sweep_csv(const std::filesystem::path& file);

}  // namespace dspark
