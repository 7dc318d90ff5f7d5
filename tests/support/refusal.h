#pragma once

#include <gmock/gmock.h>

#include "base/error.h"

namespace dspark::test {

/// Matches a callable that throws an InputError whose message holds all of `parts`.
template <class... Parts>
auto refuses_with(const Parts&... parts) {
  return testing::ThrowsMessage<InputError>(testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace dspark::test
