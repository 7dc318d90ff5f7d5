#include "commands/reports/low_acceptance.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

namespace dspark {

std::vector<std::string> low_acceptance_causes(const ResultJson& summary) {
  // Above what common words and a Markov head reach by themselves; far below what trained drafters do.
  constexpr double kCloseToOne = 1.3;
  const ResultJson& experiment = summary.at("experiment");
  const ResultJson& drafter = experiment.at("drafter");
  const ResultJson& target = experiment.at("target");
  if (summary.at("rounds") == 0 || drafter.at("tokens") == 0 || summary.at("acceptance_length") >= kCloseToOne) {
    return {};
  }

  const bool replays = summary.contains("captures");
  if (drafter.at("random_weights") == true) return {"drafter.random_weights is set, so the drafts are noise."};
  if (!replays && target.at("random_weights") == true) return {"target.random_weights is set, so the text is noise."};

  // A schedule that verifies few drafts has chosen so.
  if (summary.contains("costs") && summary.at("verified_per_round") < 2) return {};

  std::vector<std::string> causes;
  if (!replays && experiment.at("generate").at("confidence_threshold") > 0) {
    causes.emplace_back("generate.confidence_threshold drops most drafts before they are verified.");
  }
  if (experiment.at("sampling").at("temperature") > 0) {
    causes.emplace_back(replays ? "Sampled drafts seldom equal a fixed text: set sampling.temperature to 0."
                                : "sampling.temperature is high, so the target's choices are hard to foresee.");
  }
  if (replays) {
    causes.emplace_back(
        "Other layers were captured: vLLM's layer ids must be the drafter's target_layer_ids plus one.");
    causes.emplace_back("The taps are shifted against the tokens: row i must be the target's state at token i.");
    causes.emplace_back("The scored text is not the target's own output: check prompt_tokens and the loss masks.");
  }
  causes.emplace_back("The drafter was trained for another model, or another revision, than target.path.");
  causes.emplace_back(
      "The prompts lack the target's chat template, or are far longer than the drafter's training texts.");
  return causes;
}

std::string low_acceptance_text(const std::vector<std::string>& causes) {
  return causes.empty() ? "" : fmt::format("\n{}\n- {}\n", kLowAcceptanceHeading, fmt::join(causes, "\n- "));
}

}  // namespace dspark
