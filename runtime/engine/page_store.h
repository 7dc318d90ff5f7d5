#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>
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

    friend bool operator==(const Name&, const Name&) = default;
  };

  explicit PageStore(int pages);

  int size() const { return static_cast<int>(pages_.size()); }
  /// Free or idle.
  int available() const { return static_cast<int>(free_.size() + idle_.size()); }
  int held_by(uint32_t client) const { return held_.contains(client) ? held_.at(client) : 0; }
  bool is_idle(int32_t page) const { return pages_[page].references == 0; }

  /// One must be available.
  int32_t allocate(uint32_t client);
  void retain(int32_t page);
  void release(int32_t page);

  /// Unless another page has that name.
  void name(int32_t page, const Name& name);
  /// Or kNoPage.
  int32_t find(const Name& name) const;
  void forget_names();

 private:
  /// A key is a hash already.
  struct Hash {
    size_t operator()(const Name& name) const noexcept { return name.key[0] + name.tenant + name.table; }
  };

  struct Page {
    int references = 0;
    uint32_t client = 0;
    std::optional<Name> name;
    /// While it is idle.
    std::list<int32_t>::iterator place;
  };

  std::vector<Page> pages_;
  std::vector<int32_t> free_;
  std::list<int32_t> idle_;
  std::unordered_map<Name, int32_t, Hash> named_;
  /// By client: the pages with references.
  std::unordered_map<uint32_t, int> held_;
};

}  // namespace dspark
