#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/ops/markov_chain.h"
#include "runtime/engine/page_table.h"

namespace dspark {

/// What one pass does. It is the same on every rank.
struct RoundPlan {
  struct ContextRow {
    int32_t position = 0;
    /// Null once the row is no longer wanted.
    const CachedSequence* sequence = nullptr;
  };

  struct Block {
    int32_t anchor = 0;
    Sampler sampler;
    const CachedSequence* sequence = nullptr;
    /// The token that each row looks up in place of its own, if the caller gave the embeddings.
    std::optional<int32_t> stand_in;
  };

  /// One for each staged row of taps.
  std::vector<ContextRow> context;
  std::vector<Block> blocks;
};

/// The sizes that a plan is padded to. They are all that a captured pass depends on.
struct RoundShape {
  int context_rows = 0;
  int requests = 0;
  /// Whether the pass writes its logits out. That takes time, so only rounds that need them do.
  bool keeps_logits = false;

  friend auto operator<=>(RoundShape, RoundShape) = default;
};

/// The sizes that passes are padded to: 1, 2, 4, 8, 12, 16, 24 and so on, ending with `most`.
std::vector<int> size_buckets(int most);

/// The shapes that rounds are captured at, ascending: each batch bucket with no context rows, with as many as half of
/// its drafts being accepted would add, and with as many as all would.
std::vector<RoundShape> round_shapes(int max_batch, int draft_tokens, int max_context_rows);

/// The least of `shapes` that holds `needed`. Context rows never push a round into a larger batch bucket.
std::optional<RoundShape> fitting_shape(const std::vector<RoundShape>& shapes, RoundShape needed);

}  // namespace dspark
