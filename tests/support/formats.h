#pragma once

#include <fmt/core.h>

#include <string>

#include "runtime/drafter/drafter_options.h"
#include "tests/reference/precision.h"
#include "tests/support/process.h"

namespace dspark::test {

/// A drafter's precision, for its options, the command line and the reference.
struct Formats {
  WeightFormat weights = WeightFormat::kBf16;
  CacheFormat cache = CacheFormat::kBf16;

  friend bool operator==(Formats, Formats) = default;

  /// Such as fp8, or bf16_fp8_cache.
  std::string name() const {
    return fmt::format("{}{}", name_of(weights), cache == CacheFormat::kFp8 ? "_fp8_cache" : "");
  }

  DrafterSetup applied_to(DrafterSetup setup) const {
    setup.drafter.weights = weights;
    setup.drafter.kv_cache = cache;
    return setup;
  }

  Argv arguments() const {
    return {fmt::format("--set=drafter.weights={}", name_of(weights)),
            fmt::format("--set=drafter.kv_cache={}", name_of(cache))};
  }

  reference::Precision precision(int ranks, bool stores_bf16 = false) const {
    using enum reference::Precision::Weights;
    const auto quantised = weights == WeightFormat::kFp8 ? kFp8 : kMxfp4;
    return {.weights = weights == WeightFormat::kBf16 ? kAsStored : quantised,
            .fp8_cache = cache == CacheFormat::kFp8,
            .ranks = ranks,
            .stores_bf16 = stores_bf16};
  }
};

inline constexpr Formats kFp8Weights{WeightFormat::kFp8};
inline constexpr Formats kMxfp4Weights{WeightFormat::kMxfp4};
inline constexpr Formats kFp8Cache{.cache = CacheFormat::kFp8};
inline constexpr Formats kAllFp8{WeightFormat::kFp8, CacheFormat::kFp8};
inline constexpr Formats kSmallest{WeightFormat::kMxfp4, CacheFormat::kFp8};

}  // namespace dspark::test
