#include "commands/sweep/sweep.h"

#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "commands/reports/figure_text.h"
#include "commands/reports/html/page.h"
#include "commands/reports/low_acceptance.h"
#include "commands/reports/sweep_table.h"
#include "commands/results/output_folder.h"
#include "commands/sweep/points.h"
#include "commands/sweep/projection.h"

namespace dspark {
namespace {

/// A point's entry in sweep.json. What its summary lacks is null.
ResultJson entry_of(const std::string& name, ResultJson summary, const SweepOptions& options) {
  const ResultJson settings = summary["experiment"];
  ResultJson entry{{"name", name}, {"tokens", settings["drafter"]["tokens"]}};
  // The formats say nothing about a remote drafter, or about plain decoding.
  const bool drafts_here = summary.contains("memory");
  for (const char* key : {"weights", "kv_cache"}) entry[key] = drafts_here ? settings["drafter"][key] : ResultJson();
  entry["max_batch"] = settings["runtime"]["max_batch"];
  for (const char* key : {"requests", "skipped", "rounds", "acceptance_length", "acceptance_interval"}) {
    entry[key] = summary[key];
  }
  entry["round_ms"] = summary["latency_ms"]["p50"];
  entry["mean_batch"] = summary["latency_ms"]["mean_batch"];
  entry["memory_bytes"] = allocated_bytes(summary["memory"]);
  entry["tokens_per_second"] = summary["tokens_per_second"];

  std::optional<Projection> projection;
  if (options.target_step_ms && !entry["round_ms"].is_null() && !entry["acceptance_length"].is_null()) {
    projection =
        project({entry["tokens"], entry["acceptance_length"], entry["round_ms"], entry["mean_batch"]}, options);
  }
  entry["projected_tokens_per_second"] = projection ? ResultJson(projection->tokens_per_second) : ResultJson();
  entry["projected_speedup"] = projection ? ResultJson(projection->speedup) : ResultJson();
  return entry;
}

class Sweep {
 public:
  Sweep(const SweptCommand& command, const Experiment& experiment, Job& job)
      : command_(command), experiment_(experiment), job_(job) {
    job.world.agree([&] {
      points_ = sweep_points(experiment);
      if (job.world.rank() != 0) return;
      folder_.emplace(job.output, std::vector<std::string>{kSweepFile});
      if (job.output.resume) refuse_other_commands_sweep();
    });
    for (const SweepPoint& point : points_) at(point, command.check);
  }

  void run() {
    if (folder_) start_files();
    for (const SweepPoint& point : points_) {
      if (folder_) spdlog::info("point {} of {}: {}", sweep_["points"].size() + 1, points_.size(), point.name);
      const ResultJson summary = at(point, command_.run);
      if (folder_) add(point, summary);
    }
    if (folder_) fmt::print("{}", sweep_text(sweep_));
  }

 private:
  void refuse_other_commands_sweep() const {
    const std::filesystem::path file = *folder_ / kSweepFile;
    if (!std::filesystem::exists(file)) return;
    if (const std::string earlier = JsonValue::read(file)["command"].text(); earlier != command_.name) {
      refuse("{} is a sweep of `{:.20}`, which this run would destroy; choose another --output", file.string(),
             earlier);
    }
  }

  OutputOptions output_of(const SweepPoint& point) const {
    OutputOptions output = job_.output;
    if (!output.folder.empty()) output.folder /= point.name;
    return output;
  }

  /// Takes a step of the command for one point, and names that point if it is refused.
  template <class Result>
  Result at(const SweepPoint& point, const std::function<Result(const Experiment&, Job&)>& step) {
    Job job{.world = job_.world, .output = output_of(point), .shutdown_hook = job_.shutdown_hook};
    try {
      return step(point.experiment, job);
    } catch (const AgreedInputError& refusal) {
      throw AgreedInputError(fmt::format("sweep point {}: {}", point.name, refusal.what()));
    }
  }

  void start_files() {
    if (job_.output.overwrite) {
      // Or, after an interruption, --resume would take the later points from the earlier sweep.
      for (const SweepPoint& point : points_) {
        const std::filesystem::path folder = output_of(point).folder;
        discard_report(folder);
        for (const char* file : {kRoundsFile, kSummaryFile}) std::filesystem::remove(folder / file);
      }
    }
    save();
  }

  void add(const SweepPoint& point, const ResultJson& summary) {
    write_report(output_of(point));
    ResultJson& entries = sweep_["points"];
    entries.push_back(entry_of(point.name, summary, experiment_.sweep));
    sweep_["partial"] = entries.size() < points_.size();
    for (const char* key : {"note", "ranks", "device", "transport", "hardware", "versions"}) {
      if (summary.contains(key)) sweep_[key] = summary[key];
    }
    if (summary["experiment"]["drafter"]["tokens"] > 0 && summary["rounds"] > 0) {
      // One point that accepts well shows that the models and the data fit each other.
      const std::vector<std::string> causes = low_acceptance_causes(summary);
      accepts_well_ = accepts_well_ || causes.empty();
      sweep_["low_acceptance_causes"] = accepts_well_ ? std::vector<std::string>{} : causes;
    }
    save();
  }

  void save() const {
    folder_->write(kSweepFile, sweep_);
    write_report(job_.output);
  }

  const SweptCommand& command_;
  const Experiment& experiment_;
  Job& job_;
  std::vector<SweepPoint> points_;
  // Only on rank 0.
  std::optional<OutputFolder> folder_;
  ResultJson sweep_{{"format_version", kResultFormatVersion},
                    {"command", command_.name},
                    {"partial", true},
                    {"points", ResultJson::array()},
                    {"low_acceptance_causes", ResultJson::array()},
                    {"experiment", to_json(experiment_)}};
  bool accepts_well_ = false;
};

}  // namespace

void run_once_or_sweep(const SweptCommand& command, const Experiment& experiment, Job& job) {
  if (experiment.sweep.wanted()) {
    Sweep(command, experiment, job).run();
  } else if (const ResultJson summary = command.run(experiment, job); !summary.is_null()) {
    fmt::print("{}", command.summary_text(summary));
    write_report(job.output);
  }
}

}  // namespace dspark
