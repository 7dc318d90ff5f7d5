#include "commands/generate/preparation.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"
#include "commands/generate/generation.h"
#include "runtime/drafter/drafter_spec.h"

namespace dspark {
namespace {

constexpr const char* kMisfit = "the drafter does not fit the target";

void check_fit(const DrafterInfo& drafter, const TargetConfig& target) {
  const auto check = [](const char* key, int own, const char* target_key, int wanted) {
    if (own != wanted) refuse("{}: its {} is {}, but the target's {} is {}", kMisfit, key, own, target_key, wanted);
  };
  check("vocab_size", drafter.vocabulary, "vocab_size", target.vocabulary);
  check("target_hidden_size", drafter.tap_width, "hidden_size", target.hidden);
  if (drafter.tap_kind != TapKind::kPrefix && std::holds_alternative<GqaShape>(target.attention)) {
    refuse("{}: its taps are {}, but a dense target has only prefix ones", kMisfit, name_of(drafter.tap_kind));
  }
  if (drafter.tap_layers.back() >= target.depth()) {
    refuse("{}: it taps layer {}, counting from 0, but the target has {} layers", kMisfit, drafter.tap_layers.back(),
           target.depth());
  }
}

DrafterConfig read_local_drafter(const Experiment& experiment, const TargetConfig& target) {
  if (experiment.drafter.path.empty()) {
    refuse("generate needs drafter.path, {}",
           experiment.generate.captures ? "whose config.json says which layers to capture"
                                        : "the drafter's folder; or set drafter.tokens to 0 to decode plainly");
  }
  DrafterConfig config = read_drafter_config(experiment.drafter.path);
  if (config.target_depth.value_or(target.depth()) != target.depth()) {
    refuse("{}: it was trained for {} layers, but the target has {}", kMisfit, *config.target_depth, target.depth());
  }
  return config;
}

void check_tokens(const GenerateOptions& options, int vocabulary) {
  if (options.top_logits > vocabulary) {
    refuse("generate.top_logits is {}, but the vocabulary has {} tokens", options.top_logits, vocabulary);
  }
  for (const int token : *options.stop_tokens) {
    if (token >= vocabulary)
      refuse("generate.stop_tokens has {}, which is outside the vocabulary of {}", token, vocabulary);
  }
}

}  // namespace

Preparation::Preparation(Experiment given, const std::optional<DrafterInfo>& remote)
    : experiment(std::move(given)), target(read_target_config(experiment.drafter.target)), drafter(remote) {
  DrafterOptions& options = experiment.drafter;
  if (!drafter && (options.tokens != 0 || experiment.generate.captures)) {
    drafter_config = read_local_drafter(experiment, target);
    drafter = DrafterSpec(experiment.drafter_setup(), *drafter_config, {}).info();
  }
  if (drafter) {
    check_fit(*drafter, target);
    if (experiment.generate.confidence_threshold > 0 && !drafter->has_confidence) {
      refuse("generate.confidence_threshold is set, but the drafter has no confidence head");
    }
    options.tokens = drafter->tokens;
    options.taps = drafter->tap_kind;
  }
  if (experiment.generate.compare_plain && drafts() == 0) {
    refuse("generate.compare_plain is set, but with drafter.tokens 0 there is nothing to compare");
  }
  if (!experiment.sampling.samples()) experiment.sampling.temperature = 0;
  if (!experiment.generate.stop_tokens) experiment.generate.stop_tokens = target.end_tokens;
  check_tokens(experiment.generate, target.vocabulary);
}

RuntimeOptions Preparation::runtime_options(std::span<const Prompt> prompts) const {
  RuntimeOptions options = experiment.runtime;
  if (drafter) options.max_batch = std::min(options.max_batch, drafter->max_batch);
  if (prompts.empty()) return options;

  // A drafter's block has at most one row more than its drafts.
  const auto footprint = [&](const Prompt& prompt) {
    return round_up<int64_t>(reservation_of(prompt, experiment.generate, drafts() + 1), kPageSize);
  };
  options.max_batch = static_cast<int>(std::min<size_t>(options.max_batch, prompts.size()));
  std::vector<std::reference_wrapper<const Prompt>> longest(prompts.begin(), prompts.end());
  std::ranges::sort(longest, std::greater(),
                    [&](const Prompt& prompt) { return reservation_of(prompt, experiment.generate, 0); });
  int64_t rows = 0;
  options.wanted_cache_tokens = 0;
  for (const Prompt& prompt : std::span(longest).first(options.max_batch)) {
    rows += round_up<int64_t>(std::ssize(prompt.tokens) + drafts(), kPromptBlockRows);
    options.wanted_cache_tokens += footprint(prompt);
  }
  options.prefill_rows = static_cast<int>(std::min<int64_t>(options.prefill_rows, rows));
  options.least_cache_tokens = footprint(longest.front());
  if (options.cache_tokens && options.tokens_in_cache_pages() < options.least_cache_tokens) {
    refuse(
        "prompt {}: with its new tokens and drafts it needs {} cache tokens, but runtime.cache_tokens is {}; raise it",
        longest.front().get().id, options.least_cache_tokens, *options.cache_tokens);
  }
  return options;
}

DrafterSetup Preparation::drafter_setup(const RuntimeOptions& runtime) const {
  DrafterSetup setup{experiment.drafter_setup().drafter, runtime};
  const int64_t ring = cache_footprint(kNoWindow, setup.drafter, drafter_config.value());
  setup.runtime.least_cache_tokens = std::min(runtime.least_cache_tokens, ring);
  setup.runtime.wanted_cache_tokens = std::min(runtime.wanted_cache_tokens, runtime.max_batch * ring);
  return setup;
}

TargetSetup Preparation::target_setup(std::span<const Prompt> prompts) const {
  const SamplingOptions& sampling = experiment.sampling;
  TargetSetup setup{.path = experiment.drafter.target,
                    .runtime = runtime_options(prompts),
                    .options = experiment.target,
                    .decoding = {sampling.temperature, sampling.truncation, sampling.verification,
                                 experiment.generate.top_logits > 0},
                    .drafts = drafts()};
  if (drafter) setup.taps = {drafter->tap_layers, drafter->tap_kind};
  return setup;
}

}  // namespace dspark
