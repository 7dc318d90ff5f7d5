#include "commands/sweep/sweep.h"

#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "commands/experiment/logging.h"
#include "commands/reports/figure_text.h"
#include "commands/reports/html/page.h"
#include "commands/reports/low_acceptance.h"
#include "commands/reports/sweep_csv.h"
#include "commands/reports/sweep_table.h"
#include "commands/results/run_files.h"
#include "commands/results/run_folder.h"
#include "commands/results/summary.h"
#include "commands/results/whole_file.h"
#include "commands/sweep/paired_difference.h"
#include "commands/sweep/points.h"
#include "commands/sweep/projection.h"
#include "model/checkpoint/model_folder.h"

namespace dspark {
namespace {

namespace fs = std::filesystem;

/// What a point has given. The summary is null until it has finished.
struct PointResult {
  ResultJson summary;
  RequestTallies tallies;
};

/// `difference` and `difference_interval`.
ResultJson difference_keys(const std::optional<PairedDifference>& difference) {
  ResultJson keys{{"difference", nullptr}, {"difference_interval", nullptr}};
  if (difference) keys["difference"] = difference->mean;
  if (difference && difference->interval)
    keys["difference_interval"] = {difference->interval->low, difference->interval->high};
  return keys;
}

/// A point's differences from `first`, in all and by group.
ResultJson comparison_of(const PointResult& point, const RequestTallies& first) {
  ResultJson keys = difference_keys(paired_difference(first, point.tallies));
  keys["groups"] = ResultJson::object();
  for (const auto& [name, figures] : point.summary.at("acceptance_by_group").items()) {
    ResultJson& group = keys["groups"][name];
    for (const char* key : {"requests", "rounds", "acceptance_length", "acceptance_interval"})
      group[key] = figures.at(key);
    group.update(difference_keys(paired_difference(first, point.tallies, name)));
  }
  return keys;
}

/// A point's entry in sweep.json. What its summary lacks is null.
ResultJson entry_of(const std::string& name, ResultJson summary, const SweepOptions& options) {
  // Not const: results that are older than a key lack it.
  ResultJson settings = summary["experiment"];
  ResultJson entry{{"name", name}, {"tokens", settings["drafter"]["tokens"]}};
  // The formats say nothing about a remote drafter, or about plain decoding.
  const bool drafts_here = summary.contains("memory");
  entry["drafter"] =
      drafts_here ? ResultJson(model_name(settings["drafter"]["path"].get<std::string>())) : ResultJson();
  for (const char* key : {"window", "weights", "kv_cache"})
    entry[key] = drafts_here ? settings["drafter"][key] : ResultJson();
  entry["schedule"] = summary.contains("costs") ? "confidence" : "all";
  entry["max_batch"] = settings["runtime"]["max_batch"];
  for (const char* key : {"ranks", "requests", "skipped", "rounds", "acceptance_length", "acceptance_interval"}) {
    entry[key] = summary[key];
  }
  entry["round_ms"] = summary["latency_ms"]["p50"];
  entry["mean_batch"] = summary["latency_ms"]["mean_batch"];
  entry["memory_bytes"] = allocated_bytes(summary["memory"]);
  entry["tokens_per_second"] = summary["tokens_per_second"];
  entry["plain_tokens_per_second"] = summary["plain"]["tokens_per_second"];

  std::optional<Projection> projection;
  if (options.target_step_ms && !entry["round_ms"].is_null() && !entry["acceptance_length"].is_null()) {
    projection =
        project({entry["tokens"], entry["acceptance_length"], entry["round_ms"], entry["mean_batch"]}, options);
  }
  entry["projected_tokens_per_second"] = projection ? ResultJson(projection->tokens_per_second) : ResultJson();
  entry["projected_speedup"] = projection ? ResultJson(projection->speedup) : ResultJson();
  return entry;
}

/// The folders of the sweep in `folder`: also those of points that it did not finish, or no longer lists.
std::optional<std::set<std::string>> earlier_points(const fs::path& folder, const std::string& command) {
  std::set<std::string> names;
  std::string earlier_command;
  try {
    const JsonValue sweep = JsonValue::read(folder / kSweepFile);
    earlier_command = sweep["command"].text();
    for (const JsonValue& point : sweep["points"].elements()) names.insert(point["name"].text());
    if (sweep["folders"].present()) {
      for (const JsonValue& name : sweep["folders"].elements()) names.insert(name.text());
    }
  } catch (const InputError&) {
    return std::nullopt;
  }
  if (earlier_command != command) {
    refuse("{} is a sweep of `{:.20}`, which this run would destroy; choose another --output",
           (folder / kSweepFile).string(), earlier_command);
  }
  std::erase_if(
      names, [](const fs::path& name) { return name.empty() || name != name.filename() || name.native()[0] == '.'; });
  return names;
}

class Sweep {
 public:
  Sweep(const SweptCommand& command, const Experiment& experiment, Job& job)
      : command_(command), experiment_(experiment), job_(job) {
    job.world.agree([&] {
      points_ = sweep_points(experiment);
      if (job.world.rank() != 0) return;
      folder_.emplace(job.output, RunFolder::kSweep, command.name + to_text(to_json(experiment)),
                      std::bind_front(&Sweep::files_in, this), std::vector<std::string>{kSweepFile, kSweepCsvFile});
      if (job.output.resume && !job.output.folder.empty()) refuse_dropped_points();
    });
    // A new sweep's points are checked where they will end up.
    OutputOptions output = job.output;
    if (output.resume && folder_) output.folder = folder_->path();
    for (const SweepPoint& point : points_) results_.push_back(at(point, output, &PreparedRun::check));
  }

  void run() {
    const fs::path folder = folder_ ? folder_->path() : job_.output.folder;
    if (folder_) folder_->begin();
    if (folder_ && !folder_->replaces()) save(folder);
    for (size_t i = 0; i < points_.size(); ++i) {
      spdlog::info("point {} of {}: {}", i + 1, points_.size(), points_[i].name);
      results_[i] = at(points_[i], {.folder = folder, .resume = true}, &PreparedRun::run);
      if (!folder_ || folder.empty()) continue;
      write_report(folder / points_[i].name);
      save(folder);
    }
    job_.world.agree([&] {
      if (!folder_) return;
      folder_->commit();
      write_report(job_.output.folder);
      const ResultJson sweep = table();
      for (const ResultJson& warning : sweep["warnings"]) spdlog::warn("{}", warning.get<std::string>());
      print_text(sweep_text(sweep));
    });
  }

 private:
  std::set<std::string> folders_in(const fs::path& folder) const {
    std::set<std::string> names = earlier_points(folder, command_.name).value_or(std::set<std::string>());
    for (const SweepPoint& point : points_) names.insert(point.name);
    if (folder == job_.output.folder) return names;
    // A replacement has no sweep.json before its first point has finished.
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (entry.is_directory()) names.insert(entry.path().filename());
    }
    return names;
  }

  /// Their results would leave the table, and nothing would compare their settings with the new points'.
  void refuse_dropped_points() const {
    for (const std::string& name : folders_in(folder_->path())) {
      const fs::path point = folder_->path() / name;
      if (std::ranges::count(points_, name, &SweepPoint::name) > 0 || run_files(point, command_.name).empty()) continue;
      refuse("cannot resume: {} has results, but this sweep has no such point; add it, move it, or pass --overwrite",
             point.string());
    }
  }

  std::vector<std::string> files_in(const fs::path& folder) const {
    std::vector<std::string> files;
    for (const fs::path name : folders_in(folder)) {
      if (is_report(folder / name / kReportFile)) files.push_back(name / kReportFile);
      for (const std::string& file : run_files(folder / name, command_.name)) files.push_back(name / file);
    }
    if (is_sweep_csv(folder / kSweepCsvFile)) files.emplace_back(kSweepCsvFile);
    if (earlier_points(folder, command_.name)) files.emplace_back(kSweepFile);
    return files;
  }

  /// Takes a step of the command for one point, and names that point if it is refused.
  PointResult at(const SweepPoint& point, OutputOptions output, ResultJson (PreparedRun::*step)()) {
    if (!output.folder.empty()) output.folder /= point.name;
    RequestTallies tallies;
    output.on_request = [&](const FinishedRequest& request) {
      const Acceptance& own = request.rounds.total;
      if (!request.plain) tallies[request.id] = {request.group, own.rounds, own.accepted_drafts()};
    };
    Job job{.world = job_.world, .output = output, .shutdown_hook = job_.shutdown_hook};
    take_warnings();  // They are another point's.
    try {
      ResultJson summary = std::invoke(step, command_.prepare(point.experiment, job));
      return {std::move(summary), std::move(tallies)};
    } catch (const AgreedInputError& refusal) {
      throw AgreedInputError(fmt::format("sweep point {}: {}", point.name, refusal.what()));
    }
  }

  /// sweep.json, from the summaries of the finished points.
  ResultJson table() const {
    ResultJson sweep{{"format_version", kResultFormatVersion},
                     {"command", command_.name},
                     {"partial", std::ranges::any_of(results_, &ResultJson::is_null, &PointResult::summary)},
                     {"points", ResultJson::array()},
                     {"low_acceptance_causes", ResultJson::array()},
                     {"experiment", to_json(experiment_)}};
    std::set<std::string> warnings;
    std::optional<ResultJson> first;
    const RequestTallies no_tallies;
    // Those of the first point that drafted.
    const RequestTallies* baseline = nullptr;
    bool accepts_well = false;
    for (size_t i = 0; i < points_.size(); ++i) {
      const ResultJson& summary = results_[i].summary;
      if (summary.is_null()) continue;
      sweep["points"].push_back(entry_of(points_[i].name, summary, experiment_.sweep));
      sweep["points"].back().update(comparison_of(results_[i], baseline != nullptr ? *baseline : no_tallies));
      if (baseline == nullptr && summary["rounds"] > 0) baseline = &results_[i].tallies;
      for (const char* key : {"note", "ranks", "device", "transport", "hardware", "versions"}) {
        if (summary.contains(key)) sweep[key] = summary[key];
      }
      for (const ResultJson& warning : summary["warnings"]) warnings.insert(warning.get<std::string>());
      if (!first) first = summary;
      if (!experiment_.sweep.max_batch.empty()) {
        (*first)["experiment"]["runtime"]["max_batch"] = summary["experiment"]["runtime"]["max_batch"];
      }
      if (const std::string differences = setup_differences(*first, summary); !differences.empty()) {
        warnings.insert(fmt::format("{} and {} ran on different set-ups, so their times cannot be compared: {}",
                                    value_text(sweep["points"][0]["name"]), points_[i].name, differences));
      }
      if (summary["experiment"]["drafter"]["tokens"] > 0 && summary["rounds"] > 0) {
        // One point that accepts well shows that the models and the data fit each other.
        const std::vector<std::string> causes = low_acceptance_causes(summary);
        accepts_well = accepts_well || causes.empty();
        sweep["low_acceptance_causes"] = accepts_well ? std::vector<std::string>{} : causes;
      }
    }
    sweep["warnings"] = warnings;
    return sweep;
  }

  void save(const fs::path& folder) const {
    if (folder.empty()) return;
    ResultJson sweep = table();
    sweep["folders"] = folders_in(folder);
    write_whole_file(folder / kSweepFile, to_text(sweep, 2) + '\n');
    write_whole_file(folder / kSweepCsvFile, sweep_csv(sweep));
    write_report(folder);
  }

  const SweptCommand& command_;
  const Experiment& experiment_;
  Job& job_;
  std::vector<SweepPoint> points_;
  // Only on rank 0.
  std::optional<RunFolder> folder_;
  std::vector<PointResult> results_;
};

}  // namespace

void run_once_or_sweep(const SweptCommand& command, const Experiment& experiment, Job& job) {
  log_each_line_once();
  if (experiment.sweep.wanted()) {
    Sweep(command, experiment, job).run();
  } else if (const ResultJson summary = command.prepare(experiment, job)->run(); !summary.is_null()) {
    write_report(job.output.folder);
    print_text(command.summary_text(summary));
  }
}

}  // namespace dspark
