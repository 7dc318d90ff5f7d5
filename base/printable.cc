#include "base/printable.h"

#include <boost/locale/utf.hpp>
#include <fmt/core.h>

namespace dspark {
namespace {

namespace utf = boost::locale::utf;

template <class IsHidden>
std::string respell(std::string_view text, const IsHidden& is_hidden) {
  std::string spelt;
  for (std::string_view::iterator start = text.begin(), end = start; start != text.end(); start = end) {
    const utf::code_point character = utf::utf_traits<char>::decode(end, text.end());
    if (character == utf::illegal || character == utf::incomplete) {
      spelt += fmt::format("\\x{:02x}", static_cast<unsigned char>(*start));
      end = start + 1;
    } else {
      spelt += is_hidden(character) ? "?" : std::string_view(start, end);
    }
  }
  return spelt;
}

}  // namespace

std::string as_utf8(std::string_view text) {
  return respell(text, [](utf::code_point) { return false; });
}

std::string printable(std::string_view text, std::string_view kept) {
  return respell(text, [&](utf::code_point character) {
    const bool is_control = character < 0x20 || (character >= 0x7F && character < 0xA0);
    return is_control && kept.find(static_cast<char>(character)) == std::string_view::npos;
  });
}

}  // namespace dspark
