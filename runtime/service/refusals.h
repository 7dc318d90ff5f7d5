#pragma once

#include "runtime/engine/errors.h"
#include "runtime/service/protocol.h"

// A drafter's refusal crosses to another process as a result, and is thrown there as what it was.
namespace dspark {

inline Result refusal(const InputError& error) {
  const bool is_full = dynamic_cast<const CacheFull*>(&error) != nullptr;
  return {.status = is_full ? Result::Status::kCacheFull : Result::Status::kRefused, .reason = error.what()};
}

inline Result not_finite() { return {.status = Result::Status::kNotFinite, .reason = NonFiniteLogits::kCause}; }

/// The results are those of one call, or of each request of a batch.
inline void throw_first_refusal(std::span<const Result> results) {
  for (int r = 0; r < std::ssize(results); ++r) {
    switch (results[r].status) {
      case Result::Status::kDone:
        break;
      case Result::Status::kRefused:
        throw InputError(results[r].reason);
      case Result::Status::kCacheFull:
        throw CacheFull(results[r].reason);
      case Result::Status::kNotFinite:
        throw NonFiniteLogits(r);
    }
  }
}

}  // namespace dspark
