#include "launch/same_job.h"

#include <nlohmann/json.hpp>

#include "base/host.h"
#include "base/version.h"
#include "commands/experiment/result_json.h"

namespace dspark {
namespace {

ResultJson describe_job(const CommandLine& line, const Experiment& experiment) {
  ResultJson job{{"dspark's version", version()},
                 {"the command", line.text_to_print.empty() ? name_of(line.command) : "--help or --version"},
                 {"--ranks", line.ranks.value_or(0)},
                 {"--profile", line.profile}};
  const ResultJson sections = to_json(experiment);
  for (const auto& [section, keys] : sections.items()) {
    for (const auto& [key, value] : keys.items()) job[fmt::format("{}.{}", section, key)] = value;
  }
  return job;
}

}  // namespace

void check_same_job(const CommandLine& line, const Experiment& experiment, Communicator& world) {
  const std::vector<std::string> hosts = world.gather_text(host_name());
  const std::vector<std::string> jobs = world.gather_text(to_text(describe_job(line, experiment)));
  const ResultJson first = ResultJson::parse(jobs[0]);
  for (int r = 1; r < world.size(); ++r) {
    ResultJson other = ResultJson::parse(jobs[r]);
    for (const auto& [key, value] : first.items()) {
      if (other[key] == value) continue;
      throw AgreedInputError(fmt::format(
          "{} is {} on rank {} ({}), but {} on rank 0 ({}); give every rank the same program, files and flags", key,
          to_text(other[key]), r, hosts[r], to_text(value), hosts[0]));
    }
  }
}

}  // namespace dspark
