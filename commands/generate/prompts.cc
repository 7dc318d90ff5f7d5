#include "commands/generate/prompts.h"

#include <limits>
#include <set>

#include "base/error.h"
#include "base/json_events.h"
#include "base/json_lines.h"
#include "collectives/sharing.h"
#include "commands/captures/capture.h"
#include "runtime/settings/spelling.h"

namespace dspark {
namespace {

/// Every rank holds all the prompts.
constexpr size_t kMaxPrompts = size_t{1} << 20;
constexpr size_t kMaxTotalTokens = size_t{1} << 27;
constexpr size_t kMaxIdBytes = 200;

std::string read_id(const JsonValue& value, bool names_a_file) {
  std::string id = label_of(value);
  if (id.empty() || id.size() > kMaxIdBytes) value.reject(fmt::format("must have 1 to {} bytes", kMaxIdBytes));
  if (names_a_file && (id.starts_with('.') || id.find_first_of(std::string_view("/\0", 2)) != std::string::npos)) {
    value.reject("with generate.captures it names a file, so it cannot start with '.' or hold '/'");
  }
  return id;
}

std::vector<int32_t> read_tokens(const JsonValue& line, const std::string& origin, const TargetConfig& config) {
  const JsonValue text = line["text"];
  if (!line["token_ids"].present()) {
    if (!text.present()) refuse("{}: a prompt needs either token_ids or text, under just that name", origin);
    if (!config.is_byte_level()) {
      text.reject(fmt::format("a target of {} tokens is not byte-level, and dspark has no tokenizer; give token_ids",
                              config.vocabulary));
    }
    const auto* bytes = reinterpret_cast<const unsigned char*>(text.text().data());
    return {bytes, bytes + text.text().size()};
  }
  std::vector<int32_t> tokens;
  for (const int64_t token : line["token_ids"].integers(std::numeric_limits<int64_t>::min())) {
    if (token < 0 || token >= config.vocabulary) {
      refuse("{}: token {} at position {} is outside the target's vocabulary of {}; is it another model's prompt?",
             origin, token, tokens.size(), config.vocabulary);
    }
    tokens.push_back(static_cast<int32_t>(token));
  }
  return tokens;
}

}  // namespace

std::vector<Prompt> read_prompts(const GenerateOptions& options, const TargetConfig& config, int max_positions) {
  std::vector<Prompt> prompts;
  std::set<std::string> ids;
  std::set<std::string> groups;
  size_t total = 0;
  JsonLines lines(options.prompts, kJsonTreeLimits.bytes);
  while (const std::optional<JsonValue> line = lines.next()) {
    refuse_misspelt_keys(*line, {"id", "token_ids", "group"});
    // Beside token_ids the text is not read, so a key such as "next" is the user's own.
    if (!(*line)["token_ids"].present()) refuse_misspelt_keys(*line, {"text"});
    const Prompt& prompt = prompts.emplace_back(Prompt{read_id((*line)["id"], options.captures),
                                                       read_tokens(*line, lines.origin(), config),
                                                       !(*line)["token_ids"].present(), group_of(*line)});
    if (!prompt.group.empty()) groups.insert(prompt.group);
    if (groups.size() > kMaxGroups) (*line)["group"].reject(fmt::format("a run has at most {} groups", kMaxGroups));
    if (!ids.insert(prompt.id).second) (*line)["id"].reject("an earlier prompt has that id");
    if (prompt.tokens.empty()) refuse("{}: the prompt is empty; give it at least one token", lines.origin());
    if (std::ssize(prompt.tokens) + options.max_new_tokens > max_positions) {
      refuse("{}: the prompt is too long: its {} tokens and {} new ones exceed the {} positions that the target has",
             lines.origin(), prompt.tokens.size(), options.max_new_tokens, max_positions);
    }
    total += prompt.tokens.size();
    if (prompts.size() > kMaxPrompts || total > kMaxTotalTokens) {
      refuse("{}: one run takes at most {} prompts and {} tokens; split the file", lines.origin(), kMaxPrompts,
             kMaxTotalTokens);
    }
  }
  if (prompts.empty())
    refuse(R"({} has no prompts; give it lines like {{"id": "a", "token_ids": [1, 2]}})", options.prompts.string());
  return prompts;
}

void share_prompts(std::vector<Prompt>& prompts, Communicator& world) {
  share_size(prompts, world);
  for (Prompt& prompt : prompts) {
    share(prompt.id, world);
    share(prompt.tokens, world);
  }
}

std::string text_of(std::span<const int32_t> tokens) {
  std::string text;
  for (const int32_t token : tokens) {
    if (token < 256) text += static_cast<char>(token);
  }
  return text;
}

}  // namespace dspark
