#include "commands/replay/replay.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "commands/replay/replay_loop.h"
#include "commands/replay/resume.h"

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

CostTable costs_of(const Experiment& experiment) {
  if (experiment.replay.costs.empty()) return {};
  if (experiment.drafter.tokens == 0) refuse("replay.costs is set, but with drafter.tokens 0 there is no schedule");
  return read_costs(experiment.replay.costs, experiment.drafter.tokens.value());
}

/// No capture records how its text came about.
const char* meaning_of_acceptance(const Experiment& experiment) {
  if (experiment.drafter.random_weights) return "The weights are random, so the acceptance means nothing.";
  if (experiment.sampling.samples() && experiment.drafter.samples()) {
    return "Drafts were sampled, so this is not live acceptance, nor an estimate of it: they agree with a fixed text "
           "by chance, and more often under the seed that sampled it. For an estimate, set sampling.temperature to 0.";
  }
  return "Over the target's greedy output, this is live acceptance. Over text that it sampled, this estimates the live "
         "acceptance of greedy drafts at that temperature. Over other text, it is only agreement.";
}

}  // namespace

Replay::Replay(const Experiment& experiment, const DrafterConfig& config, const std::string& drafter_fingerprint,
               const OutputOptions& output, std::shared_ptr<InputWatch> watch)
    : experiment_(resolve(experiment, config)),
      has_confidence_(config.confidence_head),
      costs_(costs_of(experiment_)),
      captures_(experiment.replay, config, std::move(watch)),
      journal_(output,
               {{"command", "replay"},
                {"experiment", to_json(experiment_)},
                {"fingerprints", {{"drafter", drafter_fingerprint}}}},
               {kRoundsFile}) {
  const std::vector<bool> finished = resume_replay(journal_, captures_, *experiment_.drafter.tokens, traces_);
  // What a complete replay left out needs no drafter unless it has been mended.
  work_ = survey(captures_, finished, experiment_, config, /*read_taps=*/journal_.complete());
}

bool Replay::needs_drafter() const { return !journal_.complete() || std::ranges::count(work_.pending, true) > 0; }

void Replay::run(Drafter& drafter, ShutdownHook& shutdown_hook, const std::function<ResultJson()>& describe_drafter) {
  try {
    drafter.can_reserve(work_.longest_context);
  } catch (const InputError& error) {
    refuse("{}: {}", work_.longest_source, error.what());
  }
  ResultJson first = facts();
  first.update(describe_drafter());
  journal_.run(shutdown_hook, first, [&] {
    replay_captures(drafter, captures_, work_, experiment_, journal_, traces_);
    work_.bad.check_some_remain(captures_.size());
    journal_.note(describe_drafter());
  });
}

ResultJson Replay::finish() {
  ResultJson last = facts();
  if (!costs_.empty()) {
    last["simulation"] =
        simulate(traces_, costs_, *experiment_.drafter.tokens, has_confidence_, experiment_.runtime.prefill_rows);
  }
  return journal_.finish(last);
}

ResultJson Replay::facts() const {
  ResultJson json{{"note", meaning_of_acceptance(experiment_)},
                  {"captures", captures_.size()},
                  {"too_short", work_.too_short},
                  {"too_short_names", work_.too_short_names}};
  json.update(work_.bad.summary());
  return json;
}

}  // namespace dspark
