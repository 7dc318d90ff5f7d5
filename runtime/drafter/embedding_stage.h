#pragma once

#include <optional>

#include "runtime/drafter/tap_stage.h"

namespace dspark {

/// Puts a caller's input embeddings where a round would have looked its tokens up. It holds no memory until used.
class EmbeddingStage {
 public:
  /// `blocks` are the rows that the lookup writes.
  EmbeddingStage(Matrix<Bf16> blocks, Device& device) : blocks_(blocks), device_(device), arena_(device) {}

  /// Enqueues the copy to the block at this place in the batch.
  void put(const Embeddings& embeddings, int place) {
    // They pass through rows of their own, whose padding stays zero whatever a round leaves in `blocks_`.
    if (!stage_) {
      rows_ = arena_.matrix<Bf16>(blocks_.rows, blocks_.cols);
      stage_.emplace(rows_, device_, 1);
    }
    const Range block{place * embeddings.rows, (place + 1) * embeddings.rows};
    stage_->put(embeddings, {0, embeddings.rows}, block.begin);
    device_.copy(blocks_.row_range(block), rows_.row_range(block));
  }

 private:
  Matrix<Bf16> blocks_;
  Device& device_;
  Arena arena_;
  Matrix<Bf16> rows_;
  std::optional<TapStage> stage_;
};

}  // namespace dspark
