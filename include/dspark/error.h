#pragma once

#include <stdexcept>

namespace dspark {

/// A file, a setting or an argument is wrong. The command exits with status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The refusal of a call that may succeed once other requests have closed.
class CacheFull : public InputError {
 public:
  using InputError::InputError;
};

/// The input was fine, but a peer, a device or a disk failed. The command exits with status 1.
class RunError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace dspark
