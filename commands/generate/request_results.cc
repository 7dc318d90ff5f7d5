#include "commands/generate/request_results.h"

#include "base/stable_hash.h"
#include "commands/captures/capture_writer.h"
#include "commands/results/round_line.h"
#include "commands/results/run_files.h"

namespace dspark {
namespace {

uint64_t hash_of(std::span<const int32_t> tokens) { return stable_hash(std::as_bytes(tokens)); }

Spool line_of(ResultJson line, const Prompt& prompt) {
  if (!prompt.group.empty()) line["group"] = prompt.group;
  return Spool(to_text(line) + '\n');
}

}  // namespace

uint64_t fingerprint(const Prompt& prompt) {
  return hash_of(prompt.tokens) + (prompt.echo ? 1 : 0) + 2 * prompt.own_new_tokens;
}

FinishedRequest journal_entry(const Prompt& prompt, const Completion& completion) {
  FinishedRequest request{.id = prompt.id,
                          .group = prompt.group,
                          .cost = completion.cost,
                          .input = fingerprint(prompt),
                          .output = hash_of(completion.tokens)};
  for (const auto& [position, draft, verified, accepted] : completion.rounds) {
    request.rounds.add_round(position, std::span(draft.confidence).first(draft.confidence.empty() ? 0 : verified),
                             accepted);
  }
  return request;
}

RequestFiles files_of(const Prompt& prompt, const Completion& completion, const std::string& text,
                      const GenerateOptions& options, const TargetSpec& target) {
  RequestFiles files;
  std::string rounds;
  for (const auto& [position, draft, verified, accepted] : completion.rounds)
    rounds += round_line(prompt.id, position, draft, accepted, {}, verified);
  files.lines[kRoundsFile] = Spool(std::move(rounds));

  ResultJson output{{"request", prompt.id},
                    {"token_ids", completion.tokens},
                    {"finish_reason", completion.is_stopped ? "stop" : "length"}};
  if (prompt.echo) output["text"] = text;
  if (!completion.top_logits.empty()) add_top_logits(completion.top_logits, output);
  files.lines[kOutputsFile] = line_of(std::move(output), prompt);
  if (!options.captures) return files;

  std::vector<int32_t> tokens = prompt.tokens;
  tokens.insert(tokens.end(), completion.tokens.begin(), completion.tokens.end());
  files.name = capture_file_of(prompt.id);
  files.bytes = encode_capture(tokens, completion.taps, target.setup.taps.layers, target.config.hidden);
  files.lines[kCaptureIndexFile] = line_of({{"id", prompt.id}, {"prompt_tokens", prompt.tokens.size()}}, prompt);
  return files;
}

}  // namespace dspark
