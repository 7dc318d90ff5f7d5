#include "runtime/engine/page_store.h"

#include <utility>

namespace dspark {

PageStore::PageStore(int pages) : pages_(pages) {
  for (int page = pages - 1; page >= 0; --page) free_.push_back(page);
}

int32_t PageStore::allocate(uint32_t client) {
  if (free_.empty()) {
    named_.erase(std::exchange(pages_[idle_.front()].name, std::nullopt).value());
    free_.push_back(idle_.front());
    idle_.pop_front();
  }
  const int32_t page = free_.back();
  free_.pop_back();
  pages_[page].references = 1;
  ++held_[pages_[page].client = client];
  return page;
}

void PageStore::retain(int32_t page) {
  if (pages_[page].references++ > 0) return;
  idle_.erase(pages_[page].place);
  ++held_[pages_[page].client];
}

void PageStore::release(int32_t page) {
  if (--pages_[page].references > 0) return;
  if (--held_[pages_[page].client] == 0) held_.erase(pages_[page].client);
  if (pages_[page].name) {
    pages_[page].place = idle_.insert(idle_.end(), page);
  } else {
    free_.push_back(page);
  }
}

void PageStore::name(int32_t page, const Name& name) {
  if (named_.emplace(name, page).second) pages_[page].name = name;
}

int32_t PageStore::find(const Name& name) const {
  const auto found = named_.find(name);
  return found != named_.end() ? found->second : kNoPage;
}

void PageStore::forget_names() {
  for (const auto& [name, page] : std::exchange(named_, {})) pages_[page].name.reset();
  free_.insert(free_.end(), idle_.begin(), idle_.end());
  idle_.clear();
}

}  // namespace dspark
