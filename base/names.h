#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

namespace dspark {

/// Specialise this with an array of names, in the order of the enumerators, for an enum that users read or write.
template <class Enum>
inline constexpr auto kNames = nullptr;

/// How many of them, from the first, a setting may choose.
template <class Enum>
inline constexpr size_t kSettableNames = kNames<Enum>.size();

template <class Enum>
constexpr std::string_view name_of(Enum value) {
  return kNames<Enum>[static_cast<size_t>(value)];
}

template <class Enum>
constexpr std::optional<Enum> from_name(std::string_view name) {
  for (size_t i = 0; i < kNames<Enum>.size(); ++i) {
    if (name == kNames<Enum>[i]) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

}  // namespace dspark
