#pragma once

#include <exception>
#include <string>

namespace dspark {

inline constexpr int kExitDone = 0;
inline constexpr int kExitFailed = 1;
inline constexpr int kExitBadInput = 2;

/// Why a job ends early, and its exit status.
struct Ending {
  int status = kExitFailed;
  std::string reason;
};

Ending ending_of(const std::exception_ptr& error);

}  // namespace dspark
