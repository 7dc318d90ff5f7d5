#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "commands/text/helper_process.h"

namespace dspark {

/// A target's text. For a vocabulary of 256 to 320, which has room for nothing else but special tokens, tokens are
/// bytes. Any other needs transformers, which runs in dspark-tokenizer from the first call that needs it.
/// Two threads may decode.
class Tokenizer {
 public:
  Tokenizer(std::filesystem::path target, int vocabulary, bool trust_remote_code);

  // Each refuses with `origin`.
  std::vector<int64_t> encode(const std::string& text, const std::string& origin);
  /// Under the chat template, up to where the answer begins.
  std::vector<int64_t> encode_chat(const nlohmann::json& messages, const std::string& origin);
  bool has_chat_template(const std::string& origin);
  void start(const std::string& origin) { has_chat_template(origin); }

  /// Special tokens are left out.
  std::string decode(std::span<const int32_t> tokens);
  /// The start of the tokens' text, for a report. Empty if there is none to be had, for that is no reason to fail.
  std::string excerpt(std::span<const int32_t> tokens);
  void start_for_excerpts() { excerpt({}); }

 private:
  nlohmann::json ask(const char* operation, const nlohmann::json& argument, const std::string& origin);

  std::filesystem::path target_;
  bool is_byte_level_;
  bool trust_remote_code_;
  bool has_excerpts_ = true;
  std::mutex mutex_;
  std::optional<HelperProcess> helper_;
};

}  // namespace dspark
