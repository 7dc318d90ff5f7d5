#include "base/json.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/json_events.h"
#include "base/mapped_file.h"
#include "base/quoting.h"

namespace dspark {
namespace {

using nlohmann::json;

const json kMissing;

/// The most elements of a list that is not read as numbers.
constexpr size_t kMaxPlaces = 100'000;

class TreeBuilder final : public JsonHandler {
 public:
  explicit TreeBuilder(json& root) : member_(&root) {}

  bool key(std::string& name) override {
    const auto [member, is_new] = open_.back()->get_ref<json::object_t&>().try_emplace(name);
    member_ = &member->second;
    return is_new;
  }
  void value(json&& value) override {
    json& place = !open_.empty() && open_.back()->is_array() ? open_.back()->emplace_back() : *member_;
    place = std::move(value);
    if (place.is_structured()) open_.push_back(&place);
  }
  void close() override { open_.pop_back(); }

 private:
  std::vector<json*> open_;
  /// Where the next value goes, unless it is an element of a list.
  json* member_;
};

/// Lowers the peak memory of a long list, which nlohmann's destructor would first copy to a growing list of its own.
void empty_in_place(json& value) {  // NOLINT(misc-no-recursion): kMaxJsonDepth deep
  if (!value.is_structured()) return;
  for (json& part : value) empty_in_place(part);
  value.clear();
}

/// Appends the value as JSON, but stops soon after `limit` bytes.
void print_start(const json& value, size_t limit, std::string& out) {  // NOLINT(misc-no-recursion): kMaxJsonDepth deep
  if (!value.is_structured()) {
    out += value.is_string() ? quoted_start(value.get_ref<const std::string&>(), limit) : value.dump();
    return;
  }
  out += value.is_array() ? '[' : '{';
  for (auto item = value.begin(); item != value.end() && out.size() <= limit; ++item) {
    if (item != value.begin()) out += ',';
    if (value.is_object()) out += quoted_start(item.key(), limit) + ':';
    print_start(*item, limit, out);
  }
  out += value.is_array() ? ']' : '}';
}

/// Exports from tables quote their numbers.
json unquoted(const json& value) {
  constexpr size_t kMaxDigits = 40;
  if (value.is_number()) return value;
  if (!value.is_string() || value.get_ref<const std::string&>().size() > kMaxDigits) return {};
  return json::parse(value.get_ref<const std::string&>(), nullptr, /*allow_exceptions=*/false);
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

std::optional<int64_t> whole_number_within(const json& value, int64_t least, int64_t most) {
  const std::optional<int64_t> number = whole_number(unquoted(value));
  return number && least <= *number && *number <= most ? number : std::nullopt;
}

}  // namespace

struct JsonValue::Document {
  explicit Document(std::string name) : source(std::move(name)) {}
  ~Document() { empty_in_place(root); }

  std::string source;
  json root;
};

JsonValue JsonValue::read(const std::filesystem::path& file) { return parse(MappedFile(file).text(), file.string()); }

JsonValue JsonValue::parse(std::string_view text, std::string source) {
  const auto document = std::make_shared<Document>(std::move(source));
  TreeBuilder builder(document->root);
  parse_json(text, document->source, kJsonTreeLimits, builder);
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
  if (value_->size() > kMaxPlaces) reject(fmt::format("may have at most {} elements", kMaxPlaces));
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
  if (const std::optional<int64_t> number = whole_number_within(*value_, least, most)) return *number;
  reject(most == std::numeric_limits<int64_t>::max()
             ? fmt::format("must be a whole number from {} to 2^63 - 1", least)
             : fmt::format("must be a whole number from {} to {}", least, most));
}

double JsonValue::number(double least, double most) const {
  const json number = unquoted(*value_);
  if (!number.is_number() || number.get<double>() < least || number.get<double>() > most) {
    reject(fmt::format("must be a number from {} to {}", least, most));
  }
  return number.get<double>();
}

std::vector<int64_t> JsonValue::integers(int64_t least, int64_t most) const {
  if (!value_->is_array()) reject("must be a list");
  std::vector<int64_t> numbers;
  numbers.reserve(value_->size());
  for (const json& element : *value_) {
    // A place of its own, which costs a name, is made only for the element that is refused.
    const std::optional<int64_t> number = whole_number_within(element, least, most);
    numbers.push_back(
        number ? *number
               : JsonValue(document_, element, fmt::format("{}[{}]", key_, numbers.size())).integer(least, most));
  }
  return numbers;
}

void JsonValue::reject(std::string_view objection) const {
  constexpr size_t kShownBytes = 120;
  std::string shown;
  print_start(*value_, kShownBytes, shown);
  refuse("{}: {:.200} is {}, but {}", document_->source, key_.empty() ? "the content" : key_,
         present() ? shortened(shown, kShownBytes) : "missing or null", objection);
}

}  // namespace dspark
