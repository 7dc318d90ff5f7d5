#include "commands/generate/results.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "commands/generate/speculation.h"
#include "commands/results/round_line.h"

namespace dspark {
namespace {

constexpr const char* kCapturesFolder = "captures";

std::string output_line(const Prompt& prompt, const Completion& completion) {
  ResultJson line{{"request", prompt.id}, {"token_ids", completion.tokens}};
  if (prompt.is_text) line["text"] = text_of(completion.tokens);
  if (!completion.top_logits.empty()) add_top_logits(completion.top_logits, line);
  return to_text(line) + '\n';
}

}  // namespace

std::vector<std::string> GenerateResults::files(const GenerateOptions& options) {
  std::vector<std::string> names{kSummaryFile, kRoundsFile, kOutputsFile};
  if (options.captures) names.push_back(fmt::format("{}/{}", kCapturesFolder, CaptureWriter::kIndexFile));
  return names;
}

void GenerateResults::check_captures(const OutputFolder& folder, std::span<const Prompt> prompts) {
  for (const Prompt& prompt : prompts) CaptureWriter::check_free(folder / kCapturesFolder, prompt.id);
}

GenerateResults::GenerateResults(const OutputFolder& folder, ShutdownHook& shutdown_hook,
                                 const GenerateOptions& options, const TargetShardSpec& target, ResultJson facts)
    : folder_(folder),
      shutdown_hook_(shutdown_hook),
      draft_tokens_(target.setup.drafts),
      confidence_threshold_(options.confidence_threshold),
      summary_(folder, std::bind_front(&GenerateResults::figures, this), std::move(facts)) {
  if (!folder_.wanted()) return;
  summary_.start_anew({kOutputsFile, kRoundsFile});
  files_ = std::make_unique<Files>(folder_);
  if (options.captures)
    files_->captures.emplace(folder_ / kCapturesFolder, target.setup.taps.layers, target.config.hidden);
  summary_.save_partial();
  shutdown_hook_.set([this](const std::string& reason) { stop(reason); });
}

GenerateResults::Files::Files(const OutputFolder& folder)
    : outputs(folder / kOutputsFile), rounds(folder / kRoundsFile) {}

GenerateResults::~GenerateResults() { shutdown_hook_.set(nullptr); }

void GenerateResults::add(const Prompt& prompt, const Completion& completion) {
  RoundTally rounds;
  std::string lines;
  for (const auto& [position, draft, accepted] : completion.rounds) {
    const size_t verified = draft.confidence.empty() ? 0 : confident_length(draft, confidence_threshold_);
    rounds.add_round(position, std::span(draft.confidence).first(verified), accepted);
    lines += round_line(prompt.id, position, draft, accepted, {});
  }
  const std::scoped_lock lock(mutex_);
  if (files_ && files_->captures) {
    std::vector<int32_t> tokens = prompt.tokens;
    tokens.insert(tokens.end(), completion.tokens.begin(), completion.tokens.end());
    files_->captures->add(prompt.id, tokens, completion.taps, static_cast<int>(prompt.tokens.size()));
  }
  if (files_) {
    files_->rounds.append(std::move(lines));
    files_->outputs.append(output_line(prompt, completion));
  }
  acceptance_.add_request(rounds);
}

ResultJson GenerateResults::complete(ResultJson final_figures) {
  const std::scoped_lock lock(mutex_);
  files_.reset();
  final_figures_ = std::move(final_figures);
  return summary_.complete();
}

void GenerateResults::stop(const std::string& reason) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!files_) return;
  files_.reset();
  summary_.stop(reason);
  spdlog::info("{} holds {} finished requests", (folder_ / kOutputsFile).string(), acceptance_.total.requests);
}

ResultJson GenerateResults::figures() const {
  ResultJson json = to_json(acceptance_, draft_tokens_);
  json.update(final_figures_);
  return json;
}

ResultJson to_json(const GenerationReport& report) {
  return {{"new_tokens", report.new_tokens},
          {"tokens_per_second", report.tokens_per_second()},
          {"seconds",
           {{"prefill", report.prefill.count()}, {"draft", report.draft.count()}, {"verify", report.verify.count()}}},
          {"latency_ms", to_json(report.draft_times)},
          {"verify_ms", to_json(report.verify_times)}};
}

}  // namespace dspark
