#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace dspark {

/// HTML whose tags and attributes all come from this program's literals. Any other string enters it as text.
class Html {
 public:
  Html() = default;
  /// Safe between tags, and in an attribute's double quotes.
  explicit Html(std::string_view text);

  const std::string& source() const { return source_; }
  bool empty() const { return source_.empty(); }

  Html& operator+=(const Html& more) {
    source_ += more.source_;
    return *this;
  }

  template <class T>
  using Argument = std::conditional_t<std::is_arithmetic_v<T>, T, std::string>;

  /// Fills a literal's {} with numbers, with other Html as it is, and with strings as text.
  template <class... Args>
  static Html of(fmt::format_string<Argument<Args>...> literal, const Args&... args) {
    Html html;
    html.source_ = fmt::format(literal, argument(args)...);
    return html;
  }

 private:
  template <class T>
  static Argument<T> argument(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else {
      return Html(value).source_;
    }
  }

  std::string source_;
};

inline Html operator+(Html first, const Html& second) { return first += second; }

}  // namespace dspark
