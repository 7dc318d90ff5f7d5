#pragma once

#include <array>

#include "base/minifloats.h"

namespace dspark {

/// Every code's value, by its bits. On a CPU, looking one up is faster than converting it.
template <class Code, size_t kCodes>
inline constexpr std::array<float, kCodes> kCodeValues = [] {
  std::array<float, kCodes> values{};
  for (size_t code = 0; code < kCodes; ++code) values[code] = to_float(Code{static_cast<uint8_t>(code)});
  return values;
}();

inline constexpr const auto& kE4m3Values = kCodeValues<E4m3, 256>;
inline constexpr const auto& kE2m1Values = kCodeValues<E2m1, 16>;

}  // namespace dspark
