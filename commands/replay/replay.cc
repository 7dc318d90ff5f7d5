#include "commands/replay/replay.h"

#include <nlohmann/json.hpp>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"
#include "commands/replay/replay_loop.h"
#include "commands/replay/results.h"

namespace dspark {
namespace {

/// Fills in the defaults that follow the checkpoint.
Experiment resolve(Experiment experiment, const DrafterConfig& config) {
  if (experiment.replay.top_logits > config.vocabulary) {
    refuse("replay.top_logits is {}, but the vocabulary has {} tokens", experiment.replay.top_logits,
           config.vocabulary);
  }
  experiment.drafter.tokens = experiment.drafter.draft_tokens(config);
  experiment.drafter.taps = experiment.drafter.tap_kind(config);
  return experiment;
}

/// No capture records how its text came about.
const char* meaning_of_acceptance(const Experiment& experiment) {
  if (experiment.drafter.random_weights) return "The weights are random, so the acceptance means nothing.";
  if (experiment.sampling.temperature > 0) {
    return "Drafts were sampled, so this is only their agreement with the captured text, not live acceptance.";
  }
  return "This is live acceptance if the captures are the target's greedy output; else only agreement with their text.";
}

}  // namespace

Replay::Replay(const Experiment& experiment, const DrafterConfig& config, std::string drafter_fingerprint,
               const OutputOptions& output)
    : experiment_(resolve(experiment, config)),
      drafter_fingerprint_(std::move(drafter_fingerprint)),
      captures_(experiment.replay, config),
      folder_(output, {kSummaryFile, kRoundsFile}),
      earlier_(output.resume ? read_earlier_results(folder_, experiment_, drafter_fingerprint_, captures_)
                             : EarlierResults{.finished = std::vector<bool>(captures_.size())}),
      // What a complete replay left out needs no drafter unless it has been mended.
      work_(survey(captures_, earlier_.finished, experiment_, config, /*read_taps=*/earlier_.complete)) {
  if (output.resume)
    spdlog::info("resuming after {} of {} captures", earlier_.tally.all.total.requests, captures_.size());
}

std::optional<ResultJson> Replay::summary_if_complete() const {
  if (!earlier_.complete || std::ranges::count(work_.pending, true) > 0) return std::nullopt;
  ResultJson summary = ResultJson::parse(MappedFile(folder_ / kSummaryFile).text());
  if (summary["skipped"] != work_.bad.count()) return std::nullopt;
  return summary;
}

ResultJson Replay::run(Drafter& drafter, ShutdownHook& shutdown_hook,
                       const std::function<ResultJson()>& describe_drafter) {
  try {
    drafter.can_reserve(work_.longest_context);
  } catch (const InputError& error) {
    refuse("{}: {}", work_.longest_source, error.what());
  }

  ReplayResults results(folder_, shutdown_hook, std::move(earlier_.tally), *experiment_.drafter.tokens,
                        facts(describe_drafter()));
  try {
    replay_captures(drafter, captures_, work_, experiment_,
                    {.on_step = std::bind_front(&ReplayResults::add_step, &results),
                     .on_finish = std::bind_front(&ReplayResults::add_request, &results),
                     .on_bad = [&](const std::string& name, const std::string& cause) {
                       work_.bad.add(name, cause);
                       results.update(work_.bad.summary());
                     }});
    work_.bad.check_some_remain(captures_.size());
  } catch (const std::exception& error) {
    results.stop(error.what());
    throw;
  }
  return results.complete(describe_drafter());
}

ResultJson Replay::facts(const ResultJson& about_drafter) const {
  ResultJson json{{"note", meaning_of_acceptance(experiment_)},
                  {"captures", captures_.size()},
                  {"too_short", work_.too_short},
                  {"too_short_names", work_.too_short_names}};
  json.update(work_.bad.summary());
  json.update(about_drafter);
  json["experiment"] = to_json(experiment_);
  json["fingerprints"]["drafter"] = drafter_fingerprint_;
  return json;
}

}  // namespace dspark
