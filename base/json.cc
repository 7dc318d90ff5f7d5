#include "base/json.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/mapped_file.h"

namespace dspark {
namespace {

using nlohmann::json;

const json kMissing;

std::string shortened(const std::string& text, size_t limit) {
  return text.size() <= limit ? text : text.substr(0, limit) + "...";
}

/// The parser has no limit of its own, and printing or copying a value recurses.
bool nests_too_deeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
  }
  return depth > kMaxJsonDepth;
}

std::optional<int64_t> whole_number(const json& value) {
  if (value.is_number_float()) {
    // From 2^53 on, the number that was written may have been rounded.
    const auto number = value.get<double>();
    if (number != std::trunc(number) || std::abs(number) >= 0x1p53) return std::nullopt;
    return static_cast<int64_t>(number);
  }
  if (value.is_number_unsigned() && !std::in_range<int64_t>(value.get<uint64_t>())) return std::nullopt;
  return value.is_number() ? std::optional(value.get<int64_t>()) : std::nullopt;
}

}  // namespace

struct JsonValue::Document {
  std::string source;
  json root;
};

JsonValue JsonValue::read(const std::filesystem::path& file) { return parse(MappedFile(file).text(), file.string()); }

JsonValue JsonValue::parse(std::string_view text, std::string source) {
  if (text.size() > kMaxJsonBytes) {
    refuse("{}: {} bytes of JSON are over the limit of {} MiB", source, text.size(), kMaxJsonBytes >> 20);
  }
  if (text.starts_with("version https://git-lfs")) refuse("{}: a Git LFS pointer; run `git lfs pull`", source);
  if (nests_too_deeply(text)) refuse("{}: JSON nested deeper than the limit of {} levels", source, kMaxJsonDepth);
  json root;
  try {
    root = json::parse(text);
  } catch (const json::exception& error) {
    const std::string what = error.what();
    refuse("{}: not valid JSON: {}", source, shortened(what.substr(what.find(' ') + 1), 240));
  }
  const auto document = std::make_shared<const Document>(Document{std::move(source), std::move(root)});
  return {document, document->root, ""};
}

bool JsonValue::present() const { return !value_->is_null(); }

JsonValue JsonValue::operator[](std::string_view key) const {
  if (present() && !value_->is_object()) reject("must be an object");
  const auto member = value_->find(key);
  return {document_, member == value_->end() ? kMissing : *member,
          fmt::format("{}{}{}", key_, key_.empty() ? "" : ".", key)};
}

std::vector<std::string> JsonValue::keys() const {
  if (!value_->is_object()) reject("must be an object");
  std::vector<std::string> keys;
  keys.reserve(value_->size());
  for (const auto& member : value_->items()) keys.push_back(member.key());
  return keys;
}

std::vector<JsonValue> JsonValue::elements() const {
  if (!value_->is_array()) reject("must be a list");
  std::vector<JsonValue> elements;
  elements.reserve(value_->size());
  for (const json& element : *value_) {
    elements.push_back({document_, element, fmt::format("{}[{}]", key_, elements.size())});
  }
  return elements;
}

bool JsonValue::boolean() const {
  if (!value_->is_boolean()) reject("must be true or false");
  return value_->get<bool>();
}

const std::string& JsonValue::text() const {
  if (!value_->is_string()) reject("must be a string");
  return value_->get_ref<const std::string&>();
}

int64_t JsonValue::integer(int64_t least, int64_t most) const {
  const std::optional<int64_t> number = whole_number(*value_);
  if (number && least <= *number && *number <= most) return *number;
  reject(most == std::numeric_limits<int64_t>::max()
             ? fmt::format("must be a whole number from {} to 2^63 - 1", least)
             : fmt::format("must be a whole number from {} to {}", least, most));
}

double JsonValue::number(double least, double most) const {
  if (!value_->is_number() || value_->get<double>() < least || value_->get<double>() > most) {
    reject(fmt::format("must be a number from {} to {}", least, most));
  }
  return value_->get<double>();
}

std::vector<int64_t> JsonValue::integers(int64_t least, int64_t most) const {
  std::vector<int64_t> numbers;
  for (const JsonValue& element : elements()) numbers.push_back(element.integer(least, most));
  return numbers;
}

void JsonValue::reject(std::string_view objection) const {
  refuse("{}: {} is {}, but {}", document_->source, key_.empty() ? "the content" : shortened(key_, 200),
         present() ? shortened(value_->dump(-1, ' ', /*ensure_ascii=*/true), 120) : "missing or null", objection);
}

}  // namespace dspark
