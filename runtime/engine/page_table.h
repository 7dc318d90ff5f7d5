#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cache.h"

namespace dspark {

/// The cache pages of one request, in the order of its positions.
struct PageTable {
  std::vector<int32_t> pages;

  int64_t capacity() const { return std::ssize(pages) * kPageSize; }
  int32_t slot(int position) const { return pages[position / kPageSize] * kPageSize + position % kPageSize; }
};

/// The pages that no request holds. The same calls give the same pages, so all ranks agree without talking.
class PagePool {
 public:
  explicit PagePool(int pages) {
    for (int page = pages - 1; page >= 0; --page) free_.push_back(page);
  }

  int64_t free_tokens() const { return std::ssize(free_) * kPageSize; }

  /// Gives `table` room for `tokens` and returns true, or changes nothing.
  [[nodiscard]] bool grow(PageTable& table, int64_t tokens) {
    if (tokens - table.capacity() > free_tokens()) return false;
    for (; table.capacity() < tokens; free_.pop_back()) table.pages.push_back(free_.back());
    return true;
  }

  void release(PageTable& table) {
    free_.insert(free_.end(), table.pages.rbegin(), table.pages.rend());
    table.pages.clear();
  }

 private:
  std::vector<int32_t> free_;
};

}  // namespace dspark
