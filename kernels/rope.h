#pragma once

namespace dspark {

/// Rotary position embedding.
struct Rope {
  /// [pairs], in whole turns per position. Doubles, because fp32 angles are off by 0.03 rad near position 10^6.
  /// Null: nothing is rotated.
  const double* turns = nullptr;
  int pairs = 0;
  float amplitude = 1;
  bool interleaved = true;

  /// The two channels of a pair.
  constexpr int first(int pair) const { return interleaved ? 2 * pair : pair; }
  constexpr int second(int pair) const { return interleaved ? 2 * pair + 1 : pair + pairs; }
};

}  // namespace dspark
