#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/engine/page_table.h"

namespace dspark {

/// What one pass of the target does. It is the same on every rank.
struct TargetPlan {
  struct Piece {
    std::span<const int32_t> tokens;
    /// Of the first of them.
    int32_t position = 0;
    int32_t state = 0;
    uint64_t key = 0;
    const CachedSequence* sequence = nullptr;
    /// Of the drafts among `tokens`, as a Draft has them. Only rank 0 reads these.
    std::span<const float> probabilities;
  };

  /// Whether all the tokens are given. If not, each piece has an anchor and then drafts.
  bool prompts = false;
  std::vector<Piece> pieces;
};

/// The sizes that a plan is padded to. They are all that a captured pass depends on.
struct TargetPassShape {
  bool prompts = false;
  int requests = 0;
  int blocks = 0;
  int block_rows = 0;
  /// Whether attention takes each piece as one sequence, and not each of its blocks.
  bool whole_prompts = false;

  int sequences() const { return whole_prompts ? requests : blocks; }
  int rows() const { return blocks * block_rows; }

  friend auto operator<=>(TargetPassShape, TargetPassShape) = default;
};

}  // namespace dspark
