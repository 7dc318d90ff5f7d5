#include "commands/reports/html/markup.h"

#include <cctype>

namespace dspark {

Html::Html(std::string_view text) {
  for (const char byte : text) {
    if (std::string_view("&<>\"'").find(byte) != std::string_view::npos) {
      source_ += fmt::format("&#{};", int{byte});
    } else {
      source_ += std::iscntrl(static_cast<unsigned char>(byte)) != 0 ? '?' : byte;
    }
  }
}

}  // namespace dspark
