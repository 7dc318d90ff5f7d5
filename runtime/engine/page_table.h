#pragma once

#include <algorithm>
#include <vector>

#include "kernels/attention.h"
#include "kernels/cache.h"

namespace dspark {

/// The cache pages of one request for one group of layers, in the order of its positions. Under a window they form a
/// ring: a page that the window has left behind takes the next positions.
struct PageTable {
  /// The most context rows that its layers see.
  int window = kNoWindow;
  std::vector<int32_t> pages;

  /// The first page, counted from position 0, that is still needed after a context of this length. Pages are kept
  /// whole, so the rows that a window hides in the first are the request's own, and finite.
  int first_page(int context) const { return std::max(context - window, 0) / kPageSize; }
  int32_t page(int index) const { return pages[index % pages.size()]; }
  int32_t slot(int position) const { return page(position / kPageSize) * kPageSize + position % kPageSize; }
};

/// One request in the cache.
struct CachedSequence {
  int length = 0;
  /// One for each of the CacheLayout's.
  std::vector<PageTable> tables;

  /// kNoSlot for a context row that the table's window has left behind.
  int32_t context_slot(int table, int position) const {
    return position / kPageSize < tables[table].first_page(length) ? kNoSlot : tables[table].slot(position);
  }
};

/// How many pages a request takes.
struct PageDemand {
  /// Of each table.
  std::vector<int> windows{kNoWindow};
  /// The most rows that a pass writes after the context.
  int block_rows = 0;

  int tables() const { return static_cast<int>(windows.size()); }
  /// A window and its block may begin anywhere in a page.
  int64_t ring_pages(int window) const { return ceil_div(int64_t{window} + block_rows, kPageSize) + 1; }
  int64_t pages(int window, int context) const {
    return std::min(ceil_div(int64_t{context} + block_rows, kPageSize), ring_pages(window));
  }
  /// In cache tokens, each of which is a slot under every table.
  int64_t footprint(int context) const;
};

/// The pages that no request holds. The same calls give the same pages, so all ranks agree without talking.
class PagePool {
 public:
  /// With `pages` for each table, any of which serves any table.
  PagePool(int pages, PageDemand demand);

  int64_t free_tokens() const { return std::ssize(free_) / demand_.tables() * kPageSize; }
  const PageDemand& demand() const { return demand_; }

  /// Gives the sequence room for a context and its block and returns true, or changes nothing.
  [[nodiscard]] bool grow(CachedSequence& sequence, int context);
  /// The longest context that it has room for. A whole ring holds any.
  int room(const CachedSequence& sequence) const;
  void release(CachedSequence& sequence);

 private:
  PageDemand demand_;
  std::vector<int32_t> free_;
};

}  // namespace dspark
