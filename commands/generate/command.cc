#include "commands/generate/command.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "commands/generate/preparation.h"
#include "commands/generate/relayed_drafter.h"
#include "commands/generate/results.h"
#include "commands/generate/summary_text.h"
#include "commands/sweep/sweep.h"
#include "runtime/drafter/local_drafter.h"

namespace dspark {
namespace {

class GenerateCommand {
 public:
  /// Checks all that can be checked without weights. Changes no result.
  GenerateCommand(const Experiment& experiment, Job& job) : job_(job) {
    auto remote = experiment.drafts_remotely() ? std::make_unique<RelayedDrafter>(experiment, job.world) : nullptr;
    job.world.agree([&] {
      prepared_.emplace(experiment, remote ? std::optional(remote->info()) : std::nullopt);
      if (!leads()) return;
      if (experiment.generate.captures && job.output.folder.empty()) refuse("generate.captures needs --output");
      prompts_ = read_prompts(experiment.generate, prepared_->target, prepared_->max_positions());
      folder_.emplace(job.output, GenerateResults::files(experiment.generate));
      if (experiment.generate.captures) GenerateResults::check_captures(*folder_, prompts_);
    });
    share_prompts(prompts_, job.world);
    job.world.agree([&] { setup_ = prepared_->target_setup(prompts_); });
    if (!remote) return;
    const auto longest =
        std::ranges::max_element(prompts_, {}, [](const Prompt& prompt) { return prompt.tokens.size(); });
    remote->check_serves({.temperature = setup_.decoding.temperature,
                          .reserve_tokens = reservation_of(*longest, experiment.generate, 0)});
    drafter_ = std::move(remote);
  }

  /// Returns the summary on rank 0.
  ResultJson run(bool prints_completions) {
    if (setup_.drafts > 0 && !drafter_) start_drafter();
    target_.emplace(setup_, job_.world);
    job_.world.agree([&] {
      if (leads()) results_.emplace(*folder_, job_.shutdown_hook, experiment().generate, target_->spec(), facts());
    });

    ResultJson figures;
    job_.world.agree([&] {
      try {
        figures = measure(prints_completions);
      } catch (const std::exception& error) {
        if (results_) results_->stop(error.what());
        throw;
      }
    });
    return leads() ? results_->complete(std::move(figures)) : ResultJson();
  }

 private:
  bool leads() const { return job_.world.rank() == 0; }
  const Experiment& experiment() const { return prepared_->experiment; }

  /// Its cache leaves room for a target's cache of as many tokens.
  void start_drafter() {
    DrafterOptions options = setup_.runtime;
    job_.world.agree([&] {
      const TargetShardSpec target(setup_, prepared_->target, {job_.world.rank(), job_.world.size()});
      // Under a window, it needs less than the target.
      const int64_t ring = cache_footprint(kNoWindow, options, read_drafter_config(options.path));
      options.least_cache_tokens = std::min(options.least_cache_tokens, ring);
      options.wanted_cache_tokens = std::min(options.wanted_cache_tokens, options.max_batch * ring);
      options.spared = {target.memory(0).total(), target.cache_bytes_per_token()};
    });
    drafter_ = std::make_unique<LocalDrafter>(options, job_.world);
  }

  ResultJson facts() const {
    ResultJson json = to_json(target_->platform());
    json["cache_tokens"] = target_->cache_tokens();
    if (const auto* local = dynamic_cast<LocalDrafter*>(drafter_.get())) json["memory"] = to_json(local->memory());
    json["target_memory"] = to_json(target_->memory());
    json["experiment"] = to_json(experiment());
    return json;
  }

  ResultJson measure(bool prints_completions) {
    GenerateOptions options = experiment().generate;
    const uint64_t seed = experiment().sampling.seed;
    std::vector<std::vector<int32_t>> outputs(options.compare_plain ? prompts_.size() : 0);
    const GenerationReport report = generate(*target_, drafter_.get(), prompts_, options, seed, [&](Completion done) {
      const Prompt& prompt = prompts_[done.index];
      if (leads()) results_->add(prompt, done);
      if (leads() && prints_completions && prompt.is_text) fmt::print("{}", completion_text(prompt, done));
      if (options.compare_plain) outputs[done.index] = std::move(done.tokens);
    });
    ResultJson figures = to_json(report);
    figures["drafter_failure"] = report.drafter_failure.empty() ? ResultJson() : ResultJson(report.drafter_failure);
    figures["plain"] = nullptr;
    if (!options.compare_plain) return figures;

    options.captures = false;
    int64_t identical = 0;
    const GenerationReport plain = generate(*target_, nullptr, prompts_, options, seed, [&](const Completion& done) {
      identical += done.tokens == outputs[done.index] ? 1 : 0;
    });
    figures["plain"] = to_json(plain);
    figures["plain"]["speedup"] = report.tokens_per_second() / plain.tokens_per_second();
    figures["plain"]["identical_outputs"] = identical;
    return figures;
  }

  Job& job_;
  std::optional<Preparation> prepared_;
  std::vector<Prompt> prompts_;
  TargetSetup setup_;
  std::unique_ptr<Drafter> drafter_;
  std::optional<Target> target_;
  // Only on rank 0.
  std::optional<OutputFolder> folder_;
  std::optional<GenerateResults> results_;
};

}  // namespace

void run_generate(const Experiment& experiment, Job& job) {
  job.world.agree([&] {
    if (experiment.drafts_remotely() && !(experiment.sweep.weights.empty() && experiment.sweep.kv_cache.empty())) {
      refuse(
          "sweep.weights and sweep.kv_cache cannot change generate.remote_drafter, whose server chooses its formats");
    }
  });
  const bool prints_completions = !experiment.sweep.wanted();
  run_once_or_sweep(
      {"generate", [](const Experiment& point, Job& part) { const GenerateCommand checked(point, part); },
       [&](const Experiment& point, Job& part) { return GenerateCommand(point, part).run(prints_completions); },
       generation_text},
      experiment, job);
}

}  // namespace dspark
