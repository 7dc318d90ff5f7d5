#include "base/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "commands/generate/prompts.h"
#include "tests/fuzz/format.h"

namespace dspark::test {
namespace {

std::vector<std::string> documents() {
  return {R"({"a": {"on": true, "name": "x\u00e9\n", "rate": -0.5e1, "none": null}, "b": [[], {}], "ids": [1, 2.0]})",
          "\xEF\xBB\xBF{\r\n\t\"ids\": [\"7\", 9223372036854775807]\r\n}\r\n"};
}

void read_document(std::string_view input, const ScratchFolder& /*folder*/) {
  const JsonValue json = JsonValue::parse(input, "a.json");
  require(json.raw() == nlohmann::json::parse(input), "the tree is the one that nlohmann's own parser builds");
  if (!json["ids"].present()) return;
  const std::vector<int64_t> ids = json["ids"].integers(-1);
  const std::vector<JsonValue> places = json["ids"].elements();
  require(std::ranges::equal(ids, places, {}, {}, [](const JsonValue& id) { return id.integer(-1); }),
          "a list of numbers holds what its elements do");
}

std::vector<std::string> prompt_files() {
  return {R"({"id": "a", "token_ids": [1, 2.0, "3"], "answer": {"x": null}}

{"id": 7, "text": "Caf\u00e9 é"}
)"};
}

std::string as_saved_on_windows(std::string_view text) {
  std::string saved = "\xEF\xBB\xBF\r\n";
  for (const char letter : text) saved += letter == '\n' ? "\r\n \r\n" : std::string(1, letter);
  return saved;
}

void read_prompt_file(std::string_view input, const ScratchFolder& folder) {
  constexpr int kVocabulary = 256;
  constexpr int kPositions = 100;
  const auto read = [&](const char* name, std::string_view text) {
    Tokenizer bytes({}, kVocabulary, false);
    return read_prompts({.prompts = folder.write(name, text), .max_new_tokens = 1, .captures = true},
                        {.vocabulary = kVocabulary, .max_positions = kPositions}, bytes);
  };
  const std::vector<Prompt> prompts = read("prompts.jsonl", input);
  std::set<std::string> ids;
  for (const Prompt& prompt : prompts) {
    require(ids.insert(prompt.id).second && std::filesystem::path(prompt.id).filename() == prompt.id,
            "each id names a file of its own");
    require(!prompt.tokens.empty() && prompt.tokens.size() < kPositions, "a prompt fits the model");
    require(std::ranges::min(prompt.tokens) >= 0 && std::ranges::max(prompt.tokens) < kVocabulary,
            "tokens are in the vocabulary");
  }
  const auto is_same = [](const Prompt& a, const Prompt& b) { return a.id == b.id && a.tokens == b.tokens; };
  require(
      std::ranges::equal(prompts, unrefused([&] { return read("saved.jsonl", as_saved_on_windows(input)); }), is_same),
      "line ends, blank lines and a byte-order mark change nothing");
}

const FormatList kFormats{{"json", documents, read_document}, {"prompts", prompt_files, read_prompt_file}};

}  // namespace
}  // namespace dspark::test
