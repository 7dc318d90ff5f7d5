#pragma once

#include <algorithm>

#include "base/bf16.h"
#include "base/integers.h"

namespace dspark {

/// As many rows as any context can have.
inline constexpr int kNoWindow = 1 << 30;

/// Which keys the rows of a block see: the context before the block, and the block itself.
struct AttentionMask {
  /// Whether a block row is kept from seeing those after it.
  bool causal = false;
  /// A window that ends where the block begins, and so is the same for all its rows.
  int context_window = kNoWindow;
  /// A window that ends with each row itself.
  int sliding_window = kNoWindow;

  /// The most context rows that any row sees.
  constexpr int reach() const {
    return sliding_window == kNoWindow ? context_window : std::min(context_window, sliding_window - 1);
  }

  /// For one of the `rows` that end `length` keys. It may begin before the first key.
  constexpr Range visible(int length, int rows, int row) const {
    const int context = length - rows;
    return {std::max(context - context_window, context + row + 1 - sliding_window),
            causal ? context + row + 1 : length};
  }
  /// Whether all those rows see all of `keys`.
  constexpr bool shows_all(int length, int rows, Range keys) const {
    return visible(length, rows, rows - 1).begin <= keys.begin && keys.end <= visible(length, rows, 0).end;
  }

  friend bool operator==(AttentionMask, AttentionMask) = default;
};

/// Room for `parts` partial outputs of each of `queries`, with their log sums, where attention splits the keys.
constexpr int64_t attention_parts_bytes(int64_t queries, int parts, int value_width) {
  return queries * parts * (value_width * int{sizeof(Bf16)} + int{sizeof(float)});
}

}  // namespace dspark
