#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/host_device.h"
#include "base/integers.h"
#include "kernels/attention.h"
#include "kernels/cache.h"

namespace dspark {

inline constexpr int kMaxPageTables = 16;

/// The first page that is still needed after a context of this length. Pages are kept whole, so the rows that a window
/// hides in the first are the request's own, and finite.
constexpr int first_page_within(int window, int context) { return std::max(context - window, 0) / kPageSize; }

/// The blocks of a batch's requests, for the layers that have one window.
struct PageTable {
  const int32_t* blocks = nullptr;  // [requests, width]
  int64_t stride = 0;
  int width = 0;
  /// The most context rows that its layers see.
  int window = kNoWindow;
  /// In our own cache, the entries after which a block that the window has left behind takes the next positions.
  int ring = kNoWindow;
  /// The most pages that attention's list has room for, for one request.
  int most_pages = 0;
};

/// What a request holds of our own cache. Its *indices* count the positions that it has rows for.
struct Holding {
  /// The positions that it has no rows for, all before its own first row.
  int32_t skipped = 0;
  /// The indices below this are in shared pages.
  int32_t read_only = 0;
  /// The longest context, in indices, that it has pages for.
  int32_t room = kNoWindow;
  /// The entries before the ring.
  int32_t ring_start = 0;
};

/// Maps a batch's positions to slots. The entries may be a caller's, so none is trusted.
struct PageTables {
  std::array<PageTable, kMaxPageTables> tables{};
  int count = 0;
  CacheBlocks blocks;
  /// [requests]; null for a caller's cache.
  const Holding* holdings = nullptr;

  constexpr Holding holding(int request) const { return holdings != nullptr ? holdings[request] : Holding{}; }

  constexpr int32_t slot(int table, int request, int index) const {
    const PageTable& own = tables[table];
    const int ring_start = holding(request).ring_start;
    int entry = index / blocks.tokens;
    if (entry >= ring_start) entry = ring_start + (entry - ring_start) % own.ring;
    const int32_t block = entry < own.width ? own.blocks[request * own.stride + entry] : -1;
    return Range{0, blocks.count}.contains(block) ? blocks.slot(block, index % blocks.tokens) : kNoSlot;
  }

  /// For a row of a context that ends at `length`. A ring keeps none that the window has left: two could share a slot.
  constexpr int32_t context_slot(int table, int request, int position, int length) const {
    const Holding held = holding(request);
    const int index = position - held.skipped;
    const Range lapped{held.ring_start, first_page_within(tables[table].window, length - held.skipped)};
    if (index < held.read_only || index >= held.room) return kNoSlot;
    return holdings != nullptr && lapped.contains(index / kPageSize) ? kNoSlot : slot(table, request, index);
  }
};

/// One sequence of a pass. Its rows end with its positions; any others are padding.
struct BlockSpan {
  int32_t request = 0;
  Range rows;
  Range positions;
};

/// Where the rows of a pass go and which pages they attend to, as the device works it out.
struct BlockPlan {
  int sequences = 0;
  int rows = 0;
  int tables = 0;
  // As in Rows and Sequences, one table after another.
  int32_t* positions = nullptr;
  int32_t* slots = nullptr;
  int32_t* lengths = nullptr;
  int32_t* page_starts = nullptr;
  int32_t* pages = nullptr;
  /// [tables, sequences]: not 0 if a page that the sequence needs is missing. It then reads page 0 instead.
  int32_t* unmapped = nullptr;

  constexpr int jobs() const { return tables * sequences; }

  /// Writes one sequence under one table. Each job counts the pages before its own, so none waits for another.
  template <class Team, class SpanOf>
  DSPARK_HOST_DEVICE void write(const Team& team, int job, const PageTables& map, const SpanOf& span_of) const {
    const auto pages_of = [&](int other) {
      const BlockSpan span = span_of(other % sequences);
      if (span.positions.size() == 0) return Range{};
      const PageTable& table = map.tables[other / sequences];
      const Range indices = span.positions.moved(-map.holding(span.request).skipped);
      const Range needed{first_page_within(table.window, indices.begin), ceil_div(indices.end, kPageSize)};
      return needed.size() <= table.most_pages ? needed : Range{};
    };
    const int table = job / sequences;
    const BlockSpan span = span_of(job % sequences);
    const Range listed = pages_of(job);
    const int skipped = listed.size() > 0 ? map.holding(span.request).skipped : 0;
    const int start = team.sum(job, [&](int other) { return pages_of(other).size(); });
    const int missing = team.sum(listed.size(), [&](int i) {
      const int32_t slot = map.slot(table, span.request, (listed.begin + i) * kPageSize);
      pages[start + i] = std::max(slot, 0) / kPageSize;
      return slot == kNoSlot ? 1 : 0;
    });
    team.for_each(span.rows.size(), [&](int i) {
      const int position = span.positions.end - span.rows.size() + i;
      const bool is_real = listed.size() > 0 && position >= span.positions.begin;
      if (table == 0) positions[span.rows.begin + i] = is_real ? position : 0;
      slots[table * rows + span.rows.begin + i] = is_real ? map.slot(table, span.request, position - skipped) : kNoSlot;
    });
    if (!team.leads()) return;
    if (job == 0) page_starts[0] = 0;
    page_starts[job + 1] = start + listed.size();
    lengths[job] = listed.size() > 0 ? span.positions.end - skipped - listed.begin * kPageSize : 0;
    unmapped[job] = listed.size() > 0 ? missing : 1;
  }
};

}  // namespace dspark
