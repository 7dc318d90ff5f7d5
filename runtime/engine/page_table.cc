#include "runtime/engine/page_table.h"

namespace dspark {

int64_t PageDemand::footprint(int context) const {
  int64_t total = 0;
  for (const int window : windows) total += pages(window, context);
  return ceil_div(total, tables()) * kPageSize;
}

PagePool::PagePool(int pages, PageDemand demand) : demand_(std::move(demand)) {
  for (int page = pages * demand_.tables() - 1; page >= 0; --page) free_.push_back(page);
}

bool PagePool::grow(CachedSequence& sequence, int context) {
  if (sequence.tables.empty()) {
    for (const int window : demand_.windows) sequence.tables.push_back({window});
  }
  const auto lack = [&](const PageTable& table) {
    return std::max<int64_t>(demand_.pages(table.window, context) - std::ssize(table.pages), 0);
  };
  int64_t lacking = 0;
  for (const PageTable& table : sequence.tables) lacking += lack(table);
  if (lacking > std::ssize(free_)) return false;

  for (PageTable& table : sequence.tables) {
    for (; lack(table) > 0; free_.pop_back()) table.pages.push_back(free_.back());
  }
  return true;
}

int PagePool::room(const CachedSequence& sequence) const {
  int64_t least = kNoWindow;
  for (const PageTable& table : sequence.tables) {
    const int64_t pages = std::ssize(table.pages);
    if (pages < demand_.ring_pages(table.window)) least = std::min(least, pages * kPageSize - demand_.block_rows);
  }
  return static_cast<int>(least);
}

void PagePool::release(CachedSequence& sequence) {
  for (const PageTable& table : sequence.tables) free_.insert(free_.end(), table.pages.rbegin(), table.pages.rend());
  sequence.tables.clear();
}

}  // namespace dspark
