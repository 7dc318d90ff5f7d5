#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/names.h"

namespace dspark {

inline constexpr size_t kMaxListItems = 256;

/// The least and the greatest value of a number, or of each number in a list.
struct Limits {
  double least = 0;
  double most = 0;
  /// The word that leaves the choice to the program, if the key has one.
  const char* unset = nullptr;
};

/// One key as a user wrote it, in a file or after `--set`. Its value is still text: the key decides what it means.
struct Setting {
  enum class Form : uint8_t { kNothing, kScalar, kList, kSection };

  /// Dotted.
  std::string key;
  /// For messages: "FILE:LINE" or "--set".
  std::string origin;
  /// Where a relative path starts.
  std::filesystem::path folder;
  Form form = Form::kNothing;
  /// The scalar, or the list's items.
  std::vector<std::string> values;
};

/// Turns a name into a path, given the folder where a relative one starts.
using PathFinder = std::filesystem::path (*)(const std::string& name, const std::filesystem::path& from);

// Each `read` stores the setting in a key's field, or refuses with its origin and what the key takes.
void read(const Setting& setting, std::filesystem::path& field, PathFinder find = nullptr);
void read(const Setting& setting, std::string& field);
void read(const Setting& setting, bool& field);
void read(const Setting& setting, int& field, const Limits& limits);
void read(const Setting& setting, int64_t& field, const Limits& limits);
void read(const Setting& setting, uint64_t& field, const Limits& limits);
void read(const Setting& setting, float& field, const Limits& limits);
void read(const Setting& setting, Seconds& field, const Limits& limits);
void read(const Setting& setting, std::vector<int>& field, const Limits& limits);
void read(const Setting& setting, std::vector<std::filesystem::path>& field, PathFinder find = nullptr);
/// Each as it is, in any case.
void read(const Setting& setting, std::vector<std::string>& field);

/// The place in `names` of the setting's word.
size_t read_choice(const Setting& setting, std::span<const char* const> names);
/// The same for each word of a list.
std::vector<size_t> read_choices(const Setting& setting, std::span<const char* const> names);

template <class Enum>
  requires std::is_enum_v<Enum>
void read(const Setting& setting, Enum& field) {
  field = static_cast<Enum>(read_choice(setting, std::span(kNames<Enum>).first(kSettableNames<Enum>)));
}

template <class Enum>
  requires std::is_enum_v<Enum>
void read(const Setting& setting, std::vector<Enum>& field) {
  field.clear();
  for (const size_t choice : read_choices(setting, std::span(kNames<Enum>).first(kSettableNames<Enum>))) {
    field.push_back(static_cast<Enum>(choice));
  }
}

/// Whether the setting has no value, or is the word that `limits` has for that.
bool leaves_unset(const Setting& setting, const Limits& limits = {});

template <class T, class... MaybeLimits>
void read(const Setting& setting, std::optional<T>& field, const MaybeLimits&... limits) {
  field.reset();
  if (!leaves_unset(setting, limits...)) read(setting, field.emplace(), limits...);
}

}  // namespace dspark
