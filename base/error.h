#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace dspark {

/// A file, a setting or an argument is wrong. The command exits with status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The input was fine, but a peer, a device or a disk failed. The command exits with status 1.
class RunError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws an InputError. The message says what is wrong, where, and what to do about it.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

/// Throws a RunError.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw RunError(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace dspark
