#include "runtime/settings/setting.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <climits>
#include <cmath>
#include <span>
#include <sstream>
#include <string_view>

#include "base/error.h"
#include "base/host.h"
#include "base/trimmed.h"

namespace dspark {
namespace {

using Form = Setting::Form;

[[noreturn]] void refuse_value(const Setting& setting, std::string_view expected) {
  constexpr std::array kFound{"has no value", "is '{:.80}'", "is a list", "has keys under it"};
  const std::string found = fmt::format(fmt::runtime(kFound[static_cast<size_t>(setting.form)]),
                                        setting.values.empty() ? "" : setting.values[0]);
  refuse("{}: {} {}, but must be {}", setting.origin, setting.key, found, expected);
}

/// A scalar in lower case, without the space around it. Empty for the other forms.
std::string word_of(const Setting& setting) {
  if (setting.form != Form::kScalar) return {};
  std::string word(trimmed(setting.values[0]));
  std::ranges::transform(word, word.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return word;
}

/// The word, with YAML 1.1's other spellings of true and false replaced.
std::string switch_of(const Setting& setting) {
  std::string word = word_of(setting);
  if (word == "yes" || word == "on" || word == "1") return "true";
  if (word == "no" || word == "off" || word == "0") return "false";
  return word;
}

/// Always decimal, where YAML 1.1 reads 010 as 8. A long double holds any 64-bit seed exactly.
std::optional<long double> number_of(const Setting& setting, const Limits& limits) {
  std::string digits = word_of(setting);
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  long double number = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number);
  const auto rounded = static_cast<double>(number);
  if (error == std::errc() && stop == end && limits.least <= rounded && rounded <= limits.most) return number;
  return std::nullopt;
}

double read_real(const Setting& setting, const Limits& limits) {
  const std::optional<long double> number = number_of(setting, limits);
  if (!number) refuse_value(setting, fmt::format("a number from {} to {}", limits.least, limits.most));
  return static_cast<double>(*number);
}

template <class Integer>
Integer read_integer(const Setting& setting, const Limits& limits, std::string_view alternative = {}) {
  const auto most = static_cast<Integer>(std::min<long double>(limits.most, std::numeric_limits<Integer>::max()));
  const std::optional<long double> number = number_of(setting, limits);
  if (!number || *number != std::floor(*number) || *number > most) {
    if (limits.unset != nullptr) alternative = limits.unset;
    refuse_value(setting, fmt::format("a whole number from {} to {}{}{}", limits.least, most,
                                      alternative.empty() ? "" : ", or ", alternative));
  }
  return static_cast<Integer>(*number);
}

/// After `--set`, a list arrives as the text "[1, 8]". Brackets are required, because "8,192" could be one number.
std::vector<std::string> items_of(const Setting& setting) {
  const std::string word(setting.form == Form::kScalar ? trimmed(setting.values[0]) : "");
  if (!word.starts_with('[') || !word.ends_with(']')) return setting.values;
  std::vector<std::string> items;
  std::istringstream list(word.substr(1, word.size() - 2));
  for (std::string item; std::getline(list, item, ',');) items.emplace_back(trimmed(item));
  return items;
}

template <class T, class ReadItem>
std::vector<T> read_list(const Setting& setting, std::string_view example, const ReadItem& read_item) {
  if (setting.form == Form::kNothing || setting.form == Form::kSection) {
    refuse_value(setting, fmt::format("a list such as {}", example));
  }
  const std::vector<std::string> items = items_of(setting);
  if (items.size() > kMaxListItems) refuse("{}: {} has more than {} items", setting.origin, setting.key, kMaxListItems);
  std::vector<T> list;
  for (const std::string& text : items) {
    read_item({.key = setting.key,
               .origin = setting.origin,
               .folder = setting.folder,
               .form = Form::kScalar,
               .values = {text}},
              list.emplace_back());
  }
  return list;
}

}  // namespace

bool leaves_unset(const Setting& setting, const Limits& limits) {
  return setting.form == Form::kNothing || (limits.unset != nullptr && word_of(setting) == limits.unset);
}

void read(const Setting& setting, std::filesystem::path& field, PathFinder find) {
  if (setting.form == Form::kList || setting.form == Form::kSection) refuse_value(setting, "one path");
  field.clear();
  if (word_of(setting).empty()) return;
  const std::string& name = setting.values[0];
  if (name.size() >= PATH_MAX) refuse_value(setting, fmt::format("a path of less than {} bytes", PATH_MAX));
  // The system would read only up to the zero.
  if (name.find('\0') != std::string::npos) refuse("{}: {} holds a zero byte", setting.origin, setting.key);
  field = find != nullptr ? find(name, setting.folder) : setting.folder / expand_home(name);
}

void read(const Setting& setting, std::string& field) {
  if (setting.form == Form::kList || setting.form == Form::kSection) refuse_value(setting, "one value, in quotes");
  field = word_of(setting);
}

void read(const Setting& setting, bool& field) {
  const std::string word = switch_of(setting);
  if (word != "true" && word != "false") refuse_value(setting, "true or false");
  field = word == "true";
}

size_t read_choice(const Setting& setting, std::span<const char* const> names) {
  const auto choice = std::ranges::find(names, word_of(setting));
  if (choice == names.end()) refuse_value(setting, fmt::format("one of {}", fmt::join(names, ", ")));
  return choice - names.begin();
}

void read(const Setting& setting, int& field, const Limits& limits) { field = read_integer<int>(setting, limits); }
void read(const Setting& setting, int64_t& field, const Limits& limits) {
  field = read_integer<int64_t>(setting, limits);
}
void read(const Setting& setting, uint64_t& field, const Limits& limits) {
  field = read_integer<uint64_t>(setting, limits);
}
void read(const Setting& setting, float& field, const Limits& limits) {
  field = static_cast<float>(read_real(setting, limits));
}
void read(const Setting& setting, Seconds& field, const Limits& limits) { field = Seconds(read_real(setting, limits)); }

void read(const Setting& setting, std::vector<int>& field, const Limits& limits) {
  field = read_list<int>(setting, "[1, 8]", [&](const Setting& item, int& number) {
    number = read_integer<int>(item, limits, "a list of them such as [1, 8]");
  });
}

void read(const Setting& setting, std::vector<std::filesystem::path>& field, PathFinder find) {
  field =
      read_list<std::filesystem::path>(setting, "[old, new]", [&](const Setting& item, std::filesystem::path& path) {
        read(item, path, find);
        if (path.empty()) refuse_value(item, "a list of paths");
      });
}

void read(const Setting& setting, std::vector<std::string>& field) {
  // In a file, a text in brackets has been quoted, and so is no list. Nor is "[INST] Hello, you [/INST]".
  const bool is_split =
      setting.origin == "--set" && !setting.values.empty() && std::ranges::count(setting.values[0], ']') == 1;
  field = is_split ? items_of(setting) : setting.values;
  if (setting.form == Form::kNothing || setting.form == Form::kSection || std::ranges::count(field, "") > 0) {
    refuse_value(setting, "a text or a list of them, and none empty");
  }
}

std::vector<size_t> read_choices(const Setting& setting, std::span<const char* const> names) {
  const std::string example = fmt::format("[{}]", fmt::join(names.first(2), ", "));
  return read_list<size_t>(setting, example, [&](const Setting& item, size_t& choice) {
    if (word_of(item).find(',') != std::string::npos) refuse_value(item, "in brackets, as in " + example);
    choice = read_choice(item, names);
  });
}

}  // namespace dspark
