#pragma once

#include <cstdint>

#include "base/names.h"

namespace dspark {

/// kAuto is only ever a setting; it is resolved at start.
enum class DeviceKind : uint8_t { kAuto, kCuda, kCpu };
template <>
inline constexpr std::array kNames<DeviceKind>{"auto", "cuda", "cpu"};

/// kPortable leaves out what only Hopper has, as on any other GPU.
enum class KernelSet : uint8_t { kAuto, kPortable };
template <>
inline constexpr std::array kNames<KernelSet>{"auto", "portable"};

}  // namespace dspark
