#pragma once

#include <string>
#include <string_view>

namespace dspark {

/// Spells each byte that is not UTF-8 as \xNN, so that names which differ stay distinct in JSON.
std::string as_utf8(std::string_view text);

/// The same for a terminal: control characters other than the `kept` ones show as '?'.
std::string printable(std::string_view text, std::string_view kept = "");

}  // namespace dspark
