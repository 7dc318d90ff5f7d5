#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/bf16.h"
#include "base/names.h"
#include "dspark/taps.h"

namespace dspark {

template <>
inline constexpr std::array kNames<TapKind>{"prefix", "attn_res"};

constexpr int64_t size_of(FloatType type) { return type == FloatType::kF32 ? 4 : 2; }

/// Reads `out.size()` values from `source`, which need not be aligned.
void convert_to_bf16(const std::byte* source, FloatType type, std::span<Bf16> out);
void convert_to_float(const std::byte* source, FloatType type, std::span<float> out);
float float_at(const std::byte* source, FloatType type, int64_t index);

bool all_finite(std::span<const Bf16> values);

}  // namespace dspark
