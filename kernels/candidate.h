#pragma once

#include <bit>
#include <cstdint>
#include <limits>

namespace dspark {

/// A token and its score, packed so that the larger integer is the higher score or, on a tie, the lower token. An
/// argmax over threads, blocks and ranks is then an integer maximum, whose result does not depend on their order.
/// Zero loses to every candidate, and neither half of one is ever all ones.
using Candidate = uint64_t;

/// A NaN counts as +infinity: it wins, and so gets reported.
constexpr Candidate make_candidate(float score, int32_t token) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  // Adding zero turns -0 into +0, so that the two tie.
  const auto bits = std::bit_cast<uint32_t>(score <= kInfinity ? score + 0.0F : kInfinity);
  const uint32_t ordered = (bits >> 31) != 0 ? ~bits : bits | 0x80000000;
  return Candidate{ordered} << 32 | static_cast<uint32_t>(0x7FFFFFFF - token);
}

constexpr int32_t token_of(Candidate candidate) { return 0x7FFFFFFF - static_cast<int32_t>(candidate & 0x7FFFFFFF); }

constexpr float score_of(Candidate candidate) {
  const auto ordered = static_cast<uint32_t>(candidate >> 32);
  return std::bit_cast<float>((ordered >> 31) != 0 ? ordered & 0x7FFFFFFF : ~ordered);
}

}  // namespace dspark
