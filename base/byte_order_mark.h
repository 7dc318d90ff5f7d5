#pragma once

#include <string_view>

namespace dspark {

/// Some editors begin a UTF-8 file with one.
constexpr std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

}  // namespace dspark
