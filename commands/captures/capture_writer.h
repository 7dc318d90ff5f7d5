#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/bf16.h"

namespace dspark {

/// The bytes of a capture in vLLM's layout, with as many of the tokens as have taps.
std::string encode_capture(std::span<const int32_t> tokens, std::span<const Bf16> taps,
                           const std::vector<int>& tap_layers, int tap_width);

}  // namespace dspark
