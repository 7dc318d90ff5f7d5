#pragma once

#include <algorithm>
#include <cstddef>

#include "base/integers.h"
#include "kernels/ops/attention.h"

namespace dspark::cuda {

/// The queries that one block takes.
inline constexpr int kQueryTile = 64;

/// Attention with its keys split between `workers`, each of which is one block per tile of queries. Lengths are read on
/// the device, so one graph serves them all. A request that lies wholly with one worker goes straight to the output.
/// Otherwise each of its sharers leaves a part, and a second kernel merges them.
struct SplitAttention {
  Attention op;
  int workers = 1;
  /// Only if the pages are dealt evenly: the fewest that are worth a worker.
  int least_pages = 1;
  /// 0 if the pages are dealt evenly.
  int fixed_sharers = 0;
  /// [parts, query_rows, latent]: each part's own softmax average.
  Bf16* parts = nullptr;
  /// [parts, query_rows]: log2 of the sum of each part's weights.
  float* log_sums = nullptr;

  /// The pages of all requests, laid end to end, are dealt evenly, which balances any lengths. A worker shares at most
  /// two requests, one at each end. `memory` has even_parts_bytes().
  static SplitAttention evenly(const Attention& op, int sm_count, std::byte* memory) {
    SplitAttention split{op};
    split.workers = std::max(1, sm_count / split.query_tiles());
    // With many queries, a part costs more to write and merge than a second page to score.
    split.least_pages = split.query_tiles() >= 4 ? 2 : 1;
    split.place_parts(memory, split.workers > 1 ? 2 * split.workers : 0);
    return split;
  }
  static constexpr int64_t even_parts_bytes(int sm_count) {
    return int64_t{2} * sm_count * kQueryTile * (kMaxGpuLatentWidth * sizeof(Bf16) + sizeof(float));
  }

  /// A request's pages go to its sharers in turn, so a key's part depends on nothing but its position. Teams of
  /// workers take the requests in turn.
  static SplitAttention at_fixed_places(const Attention& op, int sm_count) {
    SplitAttention split{.op = op, .fixed_sharers = fixed_key_parts(op.heads)};
    const int teams = std::clamp(sm_count / split.query_tiles() / split.fixed_sharers, 1, op.sequences.count);
    split.workers = teams * split.fixed_sharers;
    split.place_parts(op.fixed_parts, op.sequences.count * split.fixed_sharers);
    return split;
  }

  constexpr int query_tiles() const { return ceil_div(op.query_rows(), kQueryTile); }
  /// From one of a sharer's pages to its next.
  constexpr int page_step() const { return std::max(fixed_sharers, 1); }
  /// Only if they are dealt evenly.
  constexpr int pages_per_worker() const {
    return std::max(least_pages, ceil_div(op.sequences.page_starts[op.sequences.count], workers));
  }

  constexpr Range pages_of(int request) const {
    return {op.sequences.page_starts[request], op.sequences.page_starts[request + 1]};
  }

  /// Workers, or places in a team.
  constexpr Range sharers_of(int request) const {
    const Range pages = pages_of(request);
    if (fixed_sharers != 0 || pages.size() == 0) return {0, std::min(pages.size(), fixed_sharers)};
    return {pages.begin / pages_per_worker(), (pages.end - 1) / pages_per_worker() + 1};
  }

  /// Where a sharer leaves its part: the first of its rows. A worker's two parts differ in whether they begin their
  /// request.
  constexpr int part_row(int request, int sharer, bool begins) const {
    return (fixed_sharers != 0 ? request * fixed_sharers + sharer : 2 * sharer + (begins ? 1 : 0)) * op.query_rows();
  }

  /// Of an output row: its place among the parts, or with a `part_row` of -1, in the output itself.
  constexpr Bf16* destination(int row, int part_row) const {
    const int64_t width = op.cache.latent_width;
    return part_row < 0 ? op.out + row * width : parts + part_row * width;
  }

 private:
  void place_parts(std::byte* memory, int count) {
    parts = reinterpret_cast<Bf16*>(memory);
    log_sums = reinterpret_cast<float*>(parts + int64_t{count} * op.query_rows() * op.cache.latent_width);
  }
};

}  // namespace dspark::cuda
