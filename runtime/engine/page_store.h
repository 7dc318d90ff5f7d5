#pragma once

#include <compare>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "dspark/prefix.h"

namespace dspark {

inline constexpr int32_t kNoPage = -1;

/// Counts the references to each page. A page with a name keeps its rows after the last one, until its memory is
/// needed: the longest idle goes first. The same calls give the same pages, so all ranks agree without talking.
class PageStore {
 public:
  struct Name {
    PageKey key{};
    uint64_t tenant = 0;
    int table = 0;

    friend auto operator<=>(const Name&, const Name&) = default;
  };

  explicit PageStore(int pages);

  int size() const { return static_cast<int>(pages_.size()); }
  /// Free or idle.
  int available() const { return static_cast<int>(free_.size() + idle_.size()); }
  bool is_idle(int32_t page) const { return pages_[page].references == 0; }

  /// One must be available.
  int32_t allocate();
  void retain(int32_t page);
  void release(int32_t page);

  /// Unless another page has that name.
  void name(int32_t page, const Name& name);
  /// Or kNoPage.
  int32_t find(const Name& name) const;
  void forget_names();

 private:
  struct Page {
    int references = 0;
    std::optional<Name> name;
    /// While it is idle.
    std::list<int32_t>::iterator place;
  };

  std::vector<Page> pages_;
  std::vector<int32_t> free_;
  std::list<int32_t> idle_;
  std::map<Name, int32_t> named_;
};

}  // namespace dspark
