#pragma once

namespace dspark::test {

// How far a drafter may lie from float64: a little over twice as far as the original code does when it runs in bf16.
inline constexpr double kLogitTolerance = 0.3;
inline constexpr double kConfidenceTolerance = 0.03;
inline constexpr double kHiddenRmsTolerance = 0.04;

}  // namespace dspark::test
