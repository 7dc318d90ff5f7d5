#include "runtime/engine/page_pool.h"

#include <array>
#include <utility>

#include "runtime/engine/page_hash.h"

namespace dspark {

int64_t PageDemand::footprint(int context) const {
  int64_t total = 0;
  for (const int window : windows) total += pages(window, context);
  return ceil_div(total, tables()) * kPageSize;
}

// Where the whole prompt has no room, the hit alone may have. Under a window even that takes more than a plain ring.
std::optional<CachedSequence> PagePool::open(int context, const Prefix& prefix) {
  CachedSequence keyed{.tenant = prefix.tenant, .epoch = epoch_};
  chain(keyed, prefix.keys);
  const int hit = longest_hit(keyed, prefix.share_up_to);
  const bool has_gap = hit * kPageSize < prefix.first_position;
  const bool has_window = demand_.windows.front() != kNoWindow;
  // A window counts rows, so across a gap it would show some that are too old.
  const int usable = has_gap && has_window ? 0 : hit;
  for (const int keys : {has_gap ? usable : static_cast<int>(keyed.keys.size()), usable, 0}) {
    CachedSequence sequence = keyed;
    sequence.keys.resize(keys);
    sequence.takes_keys = !has_gap && std::cmp_equal(keys, prefix.keys.size());
    if (attach(sequence, std::min(usable, keys), context, prefix.first_position)) return sequence;
  }
  return std::nullopt;
}

// Under a window the ring must move past the new keys, which it can while the window has left none of its pages.
void PagePool::add_keys(CachedSequence& sequence, std::span<const PageKey> keys) {
  if (!sequence.takes_keys) return;
  const size_t had = sequence.keys.size();
  chain(sequence, keys);
  const int window = demand_.windows.front();
  if (window == kNoWindow) return;
  const int old_start = std::exchange(sequence.holding.ring_start, static_cast<int>(sequence.keys.size()));
  if (first_page_within(window, sequence.length) <= old_start && grow(sequence, sequence.room())) return;
  sequence.holding.ring_start = old_start;
  sequence.keys.resize(had);
  sequence.takes_keys = false;
}

void PagePool::chain(CachedSequence& sequence, std::span<const PageKey> keys) const {
  for (const PageKey& key : keys) {
    if (std::ssize(sequence.keys) == store_.size()) return;
    const std::array pair{sequence.keys.empty() ? PageKey{} : sequence.keys.back(), key};
    sequence.keys.push_back(hash_page(std::as_bytes(std::span(pair))));
  }
}

int32_t PagePool::find(const CachedSequence& sequence, int table, int entry) const {
  return store_.find({sequence.keys[entry], sequence.tenant, table});
}

int PagePool::available(uint64_t tenant) const {
  const int held = store_.held_by(client_of(tenant));
  return std::max(static_cast<int>(client_share_ * (held + store_.available())) - held, 0);
}

// Each table needs only the pages within its window of the hit's end.
int PagePool::longest_hit(const CachedSequence& sequence, int most_tokens) const {
  std::vector<int> present_from(demand_.tables());
  int longest = 0;
  for (int end = 1; end <= std::ssize(sequence.keys) && end <= most_tokens / kPageSize; ++end) {
    bool is_hit = true;
    for (int table = 0; table < demand_.tables(); ++table) {
      if (find(sequence, table, end - 1) == kNoPage) present_from[table] = end;
      is_hit &= present_from[table] <= first_page_within(demand_.windows[table], end * kPageSize);
    }
    if (is_hit) longest = end;
  }
  return longest;
}

bool PagePool::attach(CachedSequence& sequence, int hit, int context, int first_position) {
  const auto keyed = static_cast<int>(sequence.keys.size());
  sequence.length = std::max(hit * kPageSize, first_position);
  sequence.holding = {.skipped = sequence.length - hit * kPageSize, .read_only = hit * kPageSize, .ring_start = keyed};
  sequence.pages.assign(demand_.tables(), std::vector(hit, kNoPage));
  std::vector<int32_t> shared;
  for (int table = 0; table < demand_.tables(); ++table) {
    for (int entry = first_page_within(demand_.windows[table], hit * kPageSize); entry < hit; ++entry) {
      shared.push_back(sequence.pages[table][entry] = find(sequence, table, entry));
    }
  }
  context = std::max({context, sequence.length, keyed * kPageSize});
  const int64_t idle = std::ranges::count_if(shared, [&](int32_t page) { return store_.is_idle(page); });
  if (lack(sequence, context) + idle > available(sequence.tenant)) return false;
  for (const int32_t page : shared) store_.retain(page);
  return grow(sequence, context);
}

int64_t PagePool::lack(const CachedSequence& sequence, int context) const {
  int64_t lacking = 0;
  for (int table = 0; table < demand_.tables(); ++table) {
    const int needed =
        demand_.pages(demand_.windows[table], context - sequence.holding.skipped, sequence.holding.ring_start);
    lacking += std::max<int64_t>(needed - std::ssize(sequence.pages[table]), 0);
  }
  return lacking;
}

bool PagePool::grow(CachedSequence& sequence, int context) {
  if (lack(sequence, context) > available(sequence.tenant)) return false;
  Holding& holding = sequence.holding;
  holding.room = kNoWindow;
  for (int table = 0; table < demand_.tables(); ++table) {
    const int window = demand_.windows[table];
    std::vector<int32_t>& pages = sequence.pages[table];
    while (std::ssize(pages) < demand_.pages(window, context - holding.skipped, holding.ring_start)) {
      pages.push_back(store_.allocate(client_of(sequence.tenant)));
    }
    if (std::ssize(pages) == holding.ring_start + demand_.ring_pages(window)) continue;
    holding.room = std::min(holding.room, static_cast<int>(pages.size()) * kPageSize - demand_.block_rows);
  }
  return true;
}

void PagePool::publish(CachedSequence& sequence) {
  Holding& holding = sequence.holding;
  const int stored = sequence.length - holding.skipped;
  const Range fresh{holding.read_only / kPageSize,
                    std::min(stored / kPageSize, static_cast<int>(sequence.keys.size()))};
  for (int table = 0; table < demand_.tables(); ++table) {
    std::vector<int32_t>& pages = sequence.pages[table];
    for (int entry = fresh.begin; entry < fresh.end && sequence.epoch == epoch_; ++entry) {
      store_.name(pages[entry], {sequence.keys[entry], sequence.tenant, table});
    }
    int behind = std::min(first_page_within(demand_.windows[table], stored), holding.ring_start);
    for (; behind > 0 && pages[behind - 1] != kNoPage; --behind)
      store_.release(std::exchange(pages[behind - 1], kNoPage));
  }
  holding.read_only = std::max(holding.read_only, fresh.end * kPageSize);
}

// The end goes first, and so is evicted first: without its start, a prefix is of no use.
void PagePool::release(CachedSequence& sequence) {
  // The last table reaches furthest.
  for (int64_t entry = std::ssize(sequence.pages.back()) - 1; entry >= 0; --entry) {
    for (const std::vector<int32_t>& pages : sequence.pages) {
      if (entry < std::ssize(pages) && pages[entry] != kNoPage) store_.release(pages[entry]);
    }
  }
  sequence.pages.clear();
}

void PagePool::start_epoch() {
  ++epoch_;
  store_.forget_names();
}

}  // namespace dspark
