#pragma once

#include "kernels/attention.h"

namespace dspark::test {

/// The keys that a block's row sees, found by asking of each in turn.
inline Range seen_keys(const AttentionMask& mask, int length, int block_rows, int row) {
  const int context = length - block_rows;
  const int position = context + row;
  Range seen;
  for (int key = 0; key < length; ++key) {
    if (context - key > mask.context_window || position - key >= mask.sliding_window || (mask.causal && key > position))
      continue;
    seen = {seen.size() == 0 ? key : seen.begin, key + 1};
  }
  return seen;
}

}  // namespace dspark::test
