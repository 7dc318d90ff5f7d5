#pragma once

#include "kernels/attention.h"

namespace dspark::cuda {

/// The queries that one block takes.
inline constexpr int kQueryTile = 64;

/// Attention with its keys split between blocks.
///
/// The pages of all requests, laid end to end, are dealt evenly to `workers`, each of which is one block per tile of
/// queries. So the load is balanced whatever the lengths are, and as they are read on the device, one graph serves
/// them all. A request that lies wholly with one worker goes straight to the output. Of the others a worker has at
/// most two, one at each end; it leaves a part for each, and a second kernel merges them.
struct SplitAttention {
  Attention op;
  int workers = 1;
  /// [2 * workers, query_rows, latent]: each part's own softmax average.
  Bf16* parts = nullptr;
  /// [2 * workers, query_rows]: log2 of the sum of each part's weights.
  float* log_sums = nullptr;

  constexpr int query_tiles() const { return ceil_div(op.query_rows(), kQueryTile); }

  constexpr Range pages_of_request(int request) const {
    return {op.sequences.page_starts[request], op.sequences.page_starts[request + 1]};
  }
  constexpr int total_pages() const { return op.sequences.page_starts[op.sequences.count]; }
  constexpr int pages_per_worker() const { return ceil_div(total_pages(), workers); }

  /// Where `worker` leaves its part of the request that starts at `first_page`.
  static constexpr int part_index(int worker, int pages_each, int first_page) {
    return 2 * worker + (first_page > worker * pages_each ? 1 : 0);
  }
};

/// The rows of `parts` and `log_sums` that any split between this many blocks can need.
constexpr int max_part_rows(int blocks) { return 2 * blocks * kQueryTile; }

}  // namespace dspark::cuda
