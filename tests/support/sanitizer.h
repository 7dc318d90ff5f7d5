#pragma once

namespace dspark::test {

/// AddressSanitizer pads every allocation and holds on to freed ones, so memory figures are then its own.
#ifdef __SANITIZE_ADDRESS__
inline constexpr bool kAddressSanitizer = true;
#else
inline constexpr bool kAddressSanitizer = false;
#endif

}  // namespace dspark::test
