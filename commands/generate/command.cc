#include "commands/generate/command.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>

#include "base/progress.h"
#include "collectives/sharing.h"
#include "commands/experiment/logging.h"
#include "commands/generate/pass_timing.h"
#include "commands/generate/preparation.h"
#include "commands/generate/relayed_drafter.h"
#include "commands/generate/request_results.h"
#include "commands/generate/summary_text.h"
#include "commands/generate/text_output.h"
#include "commands/results/model_identity.h"
#include "commands/results/run_files.h"
#include "commands/results/saver.h"
#include "commands/sweep/sweep.h"
#include "runtime/drafter/drafter_spec.h"
#include "runtime/drafter/local_drafter.h"

namespace dspark {
namespace {

/// How far a prompt has come. With `generate.compare_plain`, it is completed twice.
enum class Stage : uint8_t { kWaiting, kCompleted, kCompared };

/// Finished requests that will be saved together, since a sync for each would hold a large batch back.
struct Unsaved {
  std::vector<FinishedRequest> requests;
  RequestFiles files;
  /// To be printed once they are saved.
  std::vector<std::pair<const Prompt*, std::string>> texts;
};

class GenerateCommand final : public PreparedRun {
 public:
  /// `first_prompts` is the fingerprint of those that a sweep's first point has read.
  GenerateCommand(const Experiment& experiment, Job& job, InputWatch& watch, std::optional<uint64_t>& first_prompts,
                  bool prints_completions)
      : job_(job), watch_(watch), prints_completions_(prints_completions) {
    auto remote = experiment.drafts_remotely() ? std::make_unique<RelayedDrafter>(experiment, job.world) : nullptr;
    job.world.agree([&] {
      watch_models(watch, experiment.drafter);
      prepared_.emplace(experiment, remote ? std::optional(remote->info()) : std::nullopt);
      if (!is_driver_rank()) return;
      if (options().captures && job.output.folder.empty()) refuse("generate.captures needs --output");
      tokenizer_.emplace(experiment.drafter.target, prepared_->target.vocabulary, experiment.trust_remote_code);
      text_.emplace(*tokenizer_, options().stop_strings);
      watch.check_file(options().prompts);
      prompts_ = read_prompts(options(), prepared_->target, *tokenizer_);
      watch.check_file(options().prompts);
      check_same_prompts(first_prompts);
      if (!options().stop_strings.empty()) tokenizer_->start("generate.stop_strings");
      // Its start would take a core from the first passes.
      if (!job.output.folder.empty()) tokenizer_->start_for_excerpts();
    });
    share_prompts(prompts_, job.world);
    stages_.resize(prompts_.size());
    outputs_.resize(prompts_.size());
    job.world.agree([&] {
      setup_ = prepared_->target_setup(prompts_);
      if (is_driver_rank() && is_scheduled() && !options().costs.empty()) take_given_costs();
    });
    share(costs_, job.world);
    if (remote) {
      const auto longest = std::ranges::max_element(
          prompts_, {}, [&](const Prompt& prompt) { return reservation_of(prompt, options(), 0); });
      const int tokens = std::min(reservation_of(*longest, options(), 0), remote->info().max_positions - 1);
      remote->check_serves({.temperature = setup_.decoding.temperature, .reserve_tokens = tokens});
      drafter_ = std::move(remote);
    }
    job.world.agree([&] {
      if (is_driver_rank()) open_journal();
    });
    share(stages_, job.world);
    const Stage last = options().compare_plain ? Stage::kCompared : Stage::kCompleted;
    complete_ =
        job.world.broadcast_value(is_driver_rank() && journal_->complete()) && std::ranges::min(stages_) == last;
  }

  ResultJson check() override {
    if (!complete_) place_models();
    return is_driver_rank() && complete_ ? journal_->summary() : ResultJson();
  }

  ResultJson run() override {
    if (!complete_) {
      start_models();
      job_.world.agree([&] { watch_models(watch_, experiment().drafter); });
      if (is_scheduled() && costs_.empty()) measure_costs();
      const auto passes = [&] {
        complete_prompts(Stage::kWaiting, drafter_.get(), options());
        GenerateOptions plain = options();
        plain.captures = false;
        if (plain.compare_plain) complete_prompts(Stage::kCompleted, nullptr, plain);
      };
      job_.world.agree([&] { is_driver_rank() ? journal_->run(job_.shutdown_hook, facts(), passes) : passes(); });
    }
    ResultJson summary;
    job_.world.agree([&] {
      if (is_driver_rank()) summary = journal_->finish(ResultJson::object());
    });
    return summary;
  }

 private:
  bool is_driver_rank() const { return job_.world.rank() == 0; }
  const Experiment& experiment() const { return prepared_->experiment; }
  const GenerateOptions& options() const { return experiment().generate; }
  bool is_scheduled() const { return options().schedule == Schedule::kConfidence && setup_.drafts > 0; }
  TargetSpec target_spec() const { return {setup_, prepared_->target, {job_.world.rank(), job_.world.size()}}; }

  void check_same_prompts(std::optional<uint64_t>& first) const {
    uint64_t sum = 0;
    for (const Prompt& prompt : prompts_) sum += fingerprint(prompt);
    if (std::exchange(first, sum).value_or(sum) == sum) return;
    refuse("the prompts' tokens have changed during the sweep: so has the tokenizer, or the date in its chat template");
  }

  ResultJson identity() const {
    // Of a drafter that is remote, or that only says what to capture, no more is known than its taps.
    ResultJson fingerprints{{"target", target_fingerprint(target_spec())}, {"drafter", to_text(setup_.taps.layers)}};
    if (setup_.drafts > 0 && !drafter_) {
      fingerprints["drafter"] = drafter_fingerprint(experiment().drafter, *prepared_->drafter_config);
    }
    return {{"command", "generate"}, {"experiment", to_json(experiment())}, {"fingerprints", fingerprints}};
  }

  void open_journal() {
    std::vector<std::string> growing{kRoundsFile, kOutputsFile};
    if (options().captures) growing.emplace_back(kCaptureIndexFile);
    std::vector<std::string> captures;
    std::map<std::string_view, size_t> places;
    for (const Prompt& prompt : prompts_) {
      if (options().captures) captures.push_back(capture_file_of(prompt.id));
      places.emplace(prompt.id, places.size());
    }
    journal_.emplace(job_.output, identity(), growing, std::move(captures));
    const auto check_prompt = [&](const FinishedRequest& request) {
      const std::string file = options().prompt.empty() ? options().prompts.string() : "--prompt";
      if (!places.contains(request.id)) refuse("{}: the finished prompt {} is gone", file, request.id);
      const size_t place = places.at(request.id);
      if (request.input != fingerprint(prompts_[place]) || request.group != prompts_[place].group) {
        refuse("{}: the tokens, the limit or the group of the finished prompt {} have changed", file, request.id);
      }
      advance(place, request);
    };
    journal_->resume(check_prompt);
    const auto [least, most] = std::ranges::minmax(stages_);
    if (is_scheduled() && setup_.decoding.samples() && least == Stage::kWaiting && most != least) {
      spdlog::warn(
          "scheduled sampling depends on the batch, so the resumed run is another sample than an unbroken one");
    }
  }

  void take_given_costs() {
    costs_ = read_costs(options().costs, setup_.drafts);
    int64_t batch = setup_.runtime.max_batch;
    if (setup_.runtime.cache_tokens) {
      batch = std::min(batch, setup_.runtime.tokens_in_cache_pages() / round_up(1 + setup_.drafts, kPageSize));
    }
    if (costs_.back().batch >= batch) return;
    refuse("{}: its largest batch is {}, but this run's is {}; lower runtime.max_batch, or unset generate.costs",
           options().costs.string(), costs_.back().batch, batch);
  }

  /// At the contexts that an average request goes through. All ranks go by rank 0's times.
  void measure_costs() {
    int64_t first = 0;
    int64_t last = 0;
    for (const Prompt& prompt : prompts_) {
      first += std::ssize(prompt.tokens);
      last += std::ssize(prompt.tokens) + prompt.max_new_tokens(options());
    }
    const auto mean = [&](int64_t total) { return static_cast<int>(total / std::ssize(prompts_)); };
    job_.world.agree([&] { costs_ = time_passes(*target_, *drafter_, {mean(first), mean(last)}); });
    share(costs_, job_.world);
  }

  void advance(size_t place, const FinishedRequest& request) {
    stages_[place] = request.plain ? Stage::kCompared : Stage::kCompleted;
    outputs_[place] = request.output;
  }

  /// The drafter is unset unless it runs in this job.
  std::pair<OpenedModel<TargetSpec>, std::optional<OpenedModel<DrafterSpec>>> place_models() const {
    OpenedModel<TargetSpec> target(setup_, job_.world);
    std::optional<OpenedModel<DrafterSpec>> drafter;
    if (setup_.drafts > 0 && !drafter_) drafter.emplace(prepared_->drafter_setup(setup_.runtime), job_.world);
    drafter ? place(job_.world, target, *drafter) : place(job_.world, target);
    return {std::move(target), std::move(drafter)};
  }

  void start_models() {
    auto [target, drafter] = place_models();
    if (drafter) drafter_ = std::make_unique<LocalDrafter>(std::move(*drafter));
    target_.emplace(std::move(target));
  }

  ResultJson facts() const {
    ResultJson json = to_json(target_->engine().rank().platform());
    json["cache_tokens"] = target_->engine().cache_tokens();
    if (const auto* local = dynamic_cast<LocalDrafter*>(drafter_.get())) json["memory"] = to_json(local->memory());
    json["target_memory"] = to_json(target_->engine().memory());
    if (is_scheduled()) json["costs"] = costs_json(costs_);
    return json;
  }

  // These two run on the saver's thread.
  void prepare_to_save(const Prompt& prompt, FinishedRequest request, const Completion& done) {
    if (!request.plain) {
      const std::string text = prompt.echo ? text_->text_of(prompt, done.tokens) : "";
      if (!journal_->folder().empty()) {
        request.excerpt = tokenizer_->excerpt(done.tokens);
        unsaved_.files.add(files_of(prompt, done, text, options(), target_->spec()), journal_->folder());
      }
      if (prints_completions_ && prompt.echo) unsaved_.texts.emplace_back(&prompt, text);
    }
    unsaved_.requests.push_back(std::move(request));
    if (!unsaved_.files.name.empty()) save();
  }

  void save() {
    auto [requests, files, texts] = std::exchange(unsaved_, {});
    if (!requests.empty()) journal_->add(std::move(requests), files);
    for (const auto& [prompt, text] : texts) {
      if (!text_->finish(*prompt, text) && journal_->folder().empty()) fail("cannot write to standard output");
    }
    journal_->refresh();
  }

  /// Takes the prompts that are at `stage` to the next.
  void complete_prompts(Stage stage, Drafter* drafter, const GenerateOptions& options) {
    std::vector<size_t> places;
    std::vector<Prompt> pending;
    int64_t most_tokens = 0;
    for (size_t place = 0; place < prompts_.size(); ++place) {
      if (stages_[place] != stage) continue;
      places.push_back(place);
      pending.push_back(prompts_[place]);
      most_tokens += prompts_[place].max_new_tokens(options);
    }
    bool has_drafter = true;
    Saver saver(setup_.runtime.max_batch, [&] {
      if (is_driver_rank()) save();
    });
    const bool streams = prints_completions_ && stage == Stage::kWaiting && prompts_.size() == 1 && prompts_[0].echo;
    // It is not shown beside streamed text, which a terminal would mix with the log.
    Progress progress("generating", most_tokens);
    const auto on_finish = [&](Completion done) {
      const Prompt& prompt = pending[done.index];
      if (!streams) progress.advance(prompt.max_new_tokens(options) - std::ssize(done.tokens));
      FinishedRequest request = journal_entry(prompt, done);
      request.plain = stage == Stage::kCompleted;
      request.identical = request.plain && request.output == outputs_[places[done.index]];
      advance(places[done.index], request);
      if (!is_driver_rank()) return;
      if (!done.drafter_failure.empty() && std::exchange(has_drafter, false)) {
        journal_->note({{"drafter_failure", done.drafter_failure}});
      }
      saver.add([&, request = std::move(request), done = std::move(done)] { prepare_to_save(prompt, request, done); });
    };
    const auto after_token = [&](const Completion& so_far) {
      streams ? text_->stream(prompts_[0], so_far.tokens) : progress.advance(1);
      return !options.stop_strings.empty() &&
             job_.world.broadcast_value(is_driver_rank() &&
                                        text_->meets_stop_string(pending[so_far.index], so_far.tokens));
    };
    generate(*target_, drafter, pending, options, experiment().sampling.seed, on_finish, costs_, after_token);
    saver.finish();
  }

  Job& job_;
  InputWatch& watch_;
  bool prints_completions_;
  std::optional<Preparation> prepared_;
  std::vector<Prompt> prompts_;
  /// For each prompt: its stage, and the hash of its output.
  std::vector<Stage> stages_;
  std::vector<uint64_t> outputs_;
  bool complete_ = false;
  TargetSetup setup_;
  /// Only for the confidence schedule.
  CostTable costs_;
  std::unique_ptr<Drafter> drafter_;
  std::optional<Target> target_;
  // Only on rank 0.
  std::optional<Journal> journal_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<TextOutput> text_;
  Unsaved unsaved_;
};

}  // namespace

void run_generate(const Experiment& experiment, Job& job) {
  job.world.agree([&] {
    const SweepOptions& sweep = experiment.sweep;
    if (experiment.drafts_remotely() && !(sweep.drafters.empty() && sweep.window.empty())) {
      refuse("sweep.drafters and sweep.window cannot change generate.remote_drafter, whose server has the drafter");
    }
    if (experiment.drafts_remotely() && !(sweep.weights.empty() && sweep.kv_cache.empty())) {
      refuse(
          "sweep.weights and sweep.kv_cache cannot change generate.remote_drafter, whose server chooses its formats");
    }
    const bool may_schedule = experiment.generate.schedule != Schedule::kAll || !experiment.sweep.schedule.empty();
    if (!experiment.generate.costs.empty() && !may_schedule)
      refuse("generate.costs needs generate.schedule: confidence");
  });
  InputWatch watch;
  std::optional<uint64_t> first_prompts;
  const auto prepare = [&](const Experiment& point, Job& part) {
    return std::make_unique<GenerateCommand>(point, part, watch, first_prompts,
                                             /*prints_completions=*/!experiment.sweep.wanted());
  };
  run_once_or_sweep({"generate", prepare, generation_text}, experiment, job);
}

}  // namespace dspark
