#include "commands/doctor/command.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <optional>

#include "commands/bench/reduction_trial.h"
#include "commands/reports/text_table.h"
#include "commands/results/output_folder.h"
#include "runtime/engine/startup.h"

namespace dspark {
namespace {

constexpr const char* kResultFile = "doctor.json";
/// The published drafter's width, at the rows of one request and of 64: these take different algorithms.
constexpr int kWidth = 7168;
constexpr std::array kRows{7, 448};

std::string versions_text(const Platform& platform) {
  std::vector<std::string> versions;
  versions.reserve(platform.versions.size());
  for (const auto& [library, version] : platform.versions) versions.push_back(fmt::format("{} {}", library, version));
  return fmt::format("{}", fmt::join(versions, ", "));
}

void print(const Platform& platform, const std::vector<std::string>& versions) {
  TextTable table({"rank", "host", "device", "GPU id", "versions"});
  for (size_t rank = 0; rank < platform.ranks.size(); ++rank) {
    const Placement& place = platform.ranks[rank];
    table.add({std::to_string(rank), place.host, place.device, place.gpu_uuid.substr(0, 8),
               rank > 0 && versions[rank] == versions[0] ? "as rank 0" : versions[rank]});
  }
  fmt::print("{}\nDevice: {}. Transport: {}.\n", table.text(), name_of(platform.device), name_of(platform.transport));
  fmt::print("All-reduces of {} rows of {} gave the right result, and the same bits on every rank.\n",
             fmt::join(kRows, " and "), kWidth);
}

}  // namespace

void run_doctor(const Experiment& experiment, Job& job) {
  std::optional<OutputFolder> output;
  job.world.agree([&] {
    if (job.world.rank() == 0) output.emplace(job.output, std::vector<std::string>{kResultFile});
  });

  const std::unique_ptr<Rank> opened = open_rank(experiment.runtime, {kRows.back(), kWidth}, job.world);
  const Rank& rank = *opened;
  for (const int rows : kRows) {
    ReductionTrial({{job.world.rank(), rank.device(), rank.group()}}, job.world.size(), {rows, kWidth}, job.world)
        .check(true);
  }
  const std::vector<std::string> versions = job.world.gather_text(versions_text(rank.platform()));
  if (!output) return;

  print(rank.platform(), versions);
  ResultJson json{{"format_version", kResultFormatVersion}};
  json.update(to_json(rank.platform()));
  output->write(kResultFile, json);
}

}  // namespace dspark
