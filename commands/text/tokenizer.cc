#include "commands/text/tokenizer.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/printable.h"

namespace dspark {

Tokenizer::Tokenizer(std::filesystem::path target, int vocabulary, bool trust_remote_code)
    : target_(std::move(target)),
      is_byte_level_(vocabulary >= 256 && vocabulary <= 320),
      trust_remote_code_(trust_remote_code) {}

nlohmann::json Tokenizer::ask(const char* operation, const nlohmann::json& argument, const std::string& origin) {
  const std::scoped_lock lock(mutex_);
  if (!helper_) {
    if (std::error_code ignored; target_.empty() || !exists(target_ / "tokenizer_config.json", ignored)) {
      refuse("{}: text needs the target's tokenizer, but {} has no tokenizer_config.json; dspark-fetch gets it", origin,
             target_.string());
    }
    const std::optional<std::filesystem::path> program = find_helper("dspark-tokenizer");
    if (!program) refuse("{}: text needs dspark-tokenizer, which pip and launch/setup.sh install", origin);
    std::vector<std::string> argv{*program, absolute(target_)};
    if (trust_remote_code_) argv.emplace_back("--trust-remote-code");
    helper_.emplace(std::move(argv));
  }
  const nlohmann::json question = nlohmann::json::array({operation, argument});
  const nlohmann::json answer =
      nlohmann::json::parse(helper_->ask(question.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace)));
  if (answer.contains("error")) refuse("{}: {}", origin, answer["error"].get<std::string>());
  return answer.at("value");
}

std::vector<int64_t> Tokenizer::encode(const std::string& text, const std::string& origin) {
  if (!is_byte_level_) return ask("encode", text, origin);
  const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
  return {bytes, bytes + text.size()};
}

std::vector<int64_t> Tokenizer::encode_chat(const nlohmann::json& messages, const std::string& origin) {
  if (!has_chat_template(origin)) refuse("{}: the target has no chat template for messages; give text", origin);
  return ask("encode_chat", messages, origin);
}

bool Tokenizer::has_chat_template(const std::string& origin) {
  return !is_byte_level_ && ask("has_chat_template", nullptr, origin).get<bool>();
}

std::string Tokenizer::decode(std::span<const int32_t> tokens) {
  if (is_byte_level_) {
    std::string text;
    for (const int32_t token : tokens) {
      if (token < 256) text += static_cast<char>(token);
    }
    return text;
  }
  try {
    return ask("decode", std::vector(tokens.begin(), tokens.end()), "cannot decode the output");
  } catch (const InputError& error) {
    // The other ranks are in a pass, where they cannot agree on a refusal.
    fail("{}", error.what());
  }
}

std::string Tokenizer::excerpt(std::span<const int32_t> tokens) {
  constexpr size_t kMostTokens = 96;
  try {
    if (has_excerpts_) return as_utf8(decode(tokens.first(std::min(tokens.size(), kMostTokens))));
  } catch (const std::exception&) {
    has_excerpts_ = false;
  }
  return {};
}

}  // namespace dspark
