#include "commands/generate/text_output.h"

#include <algorithm>
#include <utility>

#include "base/printable.h"
#include "commands/experiment/logging.h"

namespace dspark {
namespace {

constexpr size_t kMostCharacterBytes = 4;
/// What a tokenizer makes of a character whose last bytes are still to come.
constexpr std::string_view kReplacement = "\uFFFD";

bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace

TextOutput::TextOutput(Tokenizer& tokenizer, std::vector<std::string> stop_strings)
    : tokenizer_(tokenizer), stop_strings_(std::move(stop_strings)) {
  for (const std::string& stop : stop_strings_) longest_stop_ = std::max(longest_stop_, stop.size());
}

// A token has at least a byte. Those before the string keep its first space, and its first character whole.
bool TextOutput::meets_stop_string(std::span<const int32_t> tokens) {
  const std::string end = tokenizer_.decode(tokens.last(std::min(tokens.size(), longest_stop_ + kMostCharacterBytes)));
  return std::ranges::any_of(stop_strings_,
                             [&](const std::string& stop) { return end.find(stop) != std::string::npos; });
}

std::string TextOutput::text_of(std::span<const int32_t> tokens) {
  std::string text = tokenizer_.decode(tokens);
  size_t end = text.size();
  for (const std::string& stop : stop_strings_) end = std::min(end, text.find(stop));
  return text.erase(end);
}

void TextOutput::stream(const Prompt& prompt, std::span<const int32_t> tokens) {
  const std::string whole = text_of(tokens);
  std::string_view text = whole;
  while (text.ends_with(kReplacement)) text.remove_suffix(kReplacement.size());
  size_t end = text.size() - std::min(text.size(), longest_stop_ + kMostCharacterBytes);
  while (end > 0 && continues_character(text[end])) --end;
  print_up_to(prompt, text.substr(0, end));
}

bool TextOutput::finish(const Prompt& prompt, const std::string& text) {
  const bool is_out = print_up_to(prompt, text) && print_text("\n\n");
  has_begun_ = false;
  printed_ = 0;
  return is_out;
}

/// Of the control characters, only line ends and tabs reach the terminal.
bool TextOutput::print_up_to(const Prompt& prompt, std::string_view text) {
  std::string more =
      std::exchange(has_begun_, true) ? "" : fmt::format("[{}] {}", printable(prompt.id), prompt.echo.value());
  more += text.substr(std::min(printed_, text.size()));
  printed_ = std::max(printed_, text.size());
  return print_text(printable(more, "\n\t"));
}

}  // namespace dspark
