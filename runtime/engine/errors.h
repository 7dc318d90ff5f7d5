#pragma once

#include "base/error.h"
#include "dspark/error.h"

namespace dspark {

/// Thrown by `propose`. It says which request is at fault, so that a driver can name it in its own terms.
class NonFiniteLogits : public InputError {
 public:
  static constexpr const char* kCause =
      "the logits are not finite; look in the taps and weights for NaN, infinity, or values so large that they "
      "overflow";

  explicit NonFiniteLogits(int request)
      : InputError(fmt::format("request {} of the batch: {}", request, kCause)), request_(request) {}

  /// Its place in the batch.
  int request() const { return request_; }

 private:
  int request_;
};

}  // namespace dspark
