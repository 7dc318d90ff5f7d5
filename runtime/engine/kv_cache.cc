#include "runtime/engine/kv_cache.h"

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <utility>

#include "base/error.h"
#include "kernels/caller_gpu.h"

namespace dspark {
namespace {

/// The device counts them in 32 bits.
int64_t checked_entries(int64_t count) {
  if (count > std::numeric_limits<int32_t>::max()) {
    refuse("one pass could list {} pages; lower runtime.max_batch, runtime.prefill_rows or runtime.cache_tokens",
           count);
  }
  return count;
}

CacheBlocks blocks_of(const CachePool& pool) {
  return {pool.blocks, pool.block_tokens, pool.block_stride, pool.head_stride, pool.token_stride};
}

}  // namespace

KvCache::KvCache(const AttentionShard& attention, CacheFormat format, int pages, Limits limits, Device& device)
    : attention_(attention),
      limits_(limits),
      device_(device),
      pool_(pages, {attention.layout.windows(), limits.block_rows}),
      arena_(device),
      memory_{.format = format, .layers = static_cast<int>(attention.layout.layers().size())},
      holdings_(device, limits.requests) {
  const CacheLayout& layout = attention.layout;
  const int all_pages = pages * layout.tables();
  const int64_t layer_bytes = int64_t{all_pages} * kPageSize * attention.layer_bytes_per_token(format);
  memory_.data = arena_.array<std::byte>(layout.layers_per_page() * layer_bytes);
  memory_.blocks =
      CacheBlocks::dense(all_pages * kPageSize, memory_.layers > 0 ? attention.cache_layer(0, format).row_bytes : 0);
  for (int place = 0; place < memory_.layers; ++place) {
    places_.push_back({place % layout.layers_per_page() * layer_bytes, place / layout.layers_per_page()});
  }

  // A request has keys for no more pages than there are, and then at most as many again in a ring.
  const int width = static_cast<int>(std::min<int64_t>(most_pages(), int64_t{2} * all_pages));
  const int64_t table_entries = int64_t{limits.requests} * width;
  entries_ = std::make_unique<Mirror<int32_t>>(device, checked_entries(layout.tables() * table_entries));
  for (const int window : layout.windows()) {
    tables_.tables[tables_.count] = {.blocks = entries_->data() + tables_.count * table_entries,
                                     .stride = width,
                                     .width = width,
                                     .ring = pool_.demand().ring_pages(window)};
    add_table(window, all_pages);
  }
  tables_.holdings = holdings_.data();
  allocate_plan();
}

int KvCache::most_pages() const { return pool_.demand().pages(kNoWindow, limits_.longest_context); }

void KvCache::add_table(int window, int64_t pool_pages) {
  PageTable& table = tables_.tables[tables_.count++];
  table.window = window;
  table.most_pages = static_cast<int>(std::min<int64_t>({most_pages(), pool_.demand().ring_pages(window), pool_pages}));
}

void KvCache::allocate_plan() {
  const Matrix<CachedLayer> places = arena_.matrix<CachedLayer>(1, memory_.layers);
  if (places) device_.copy(places, {places_.data(), 1, memory_.layers});
  memory_.places = places.data;
  tables_.blocks = memory_.blocks;

  int64_t pages_each = 0;
  for (const PageTable& table : std::span(tables_.tables).first(tables_.count)) pages_each += table.most_pages;
  const int jobs = tables_.count * limits_.sequences;
  plan_ = {.tables = tables_.count,
           .positions = arena_.array<int32_t>(limits_.rows),
           .slots = arena_.array<int32_t>(tables_.count * limits_.rows),
           .lengths = arena_.array<int32_t>(jobs),
           .page_starts = arena_.array<int32_t>(jobs + 1),
           .pages = arena_.array<int32_t>(checked_entries(limits_.sequences * pages_each)),
           .unmapped = arena_.array<int32_t>(jobs)};
  context_slots_ = arena_.array<int32_t>(tables_.count * limits_.context_rows);
  device_.wait();
}

std::vector<CacheLayerSpec> KvCache::layers() const {
  std::vector<CacheLayerSpec> specs(memory_.layers);
  for (int place = 0; place < memory_.layers; ++place) {
    specs[attention_.layout.layers()[place].index] = attention_.cache_layer(place, memory_.format);
  }
  return specs;
}

void KvCache::check(const CachePool& pool) const {
  constexpr int kAlignment = 16;
  const std::vector<CacheLayerSpec> specs = layers();
  if (pool.layers.size() != specs.size()) {
    refuse("the pool has {} layers, but the drafter has {}", pool.layers.size(), specs.size());
  }
  if (pool.block_tokens <= 0 || pool.block_tokens % kPageSize != 0) {
    refuse("the pool's blocks have {} tokens, but must have a multiple of {}", pool.block_tokens, kPageSize);
  }
  if (const int64_t most = std::numeric_limits<int32_t>::max() >> blocks_of(pool).shift;
      pool.blocks < 1 || pool.blocks > most) {
    refuse("the pool has {} blocks, but must have from 1 to {}", pool.blocks, most);
  }

  // Axis by axis from the innermost, no two rows may overlap.
  std::array<std::pair<int64_t, int>, 3> axes{
      {{pool.token_stride, pool.block_tokens}, {pool.head_stride, specs[0].heads}, {pool.block_stride, pool.blocks}}};
  std::ranges::sort(axes);
  int64_t extent = specs[0].row_bytes;
  for (const auto& [stride, count] : axes) {
    if (stride % kAlignment != 0 || (count > 1 && stride < extent)) {
      refuse("the pool's strides are {}, {} and {} bytes, but must be multiples of {} that keep rows of {} bytes apart",
             pool.block_stride, pool.head_stride, pool.token_stride, kAlignment, specs[0].row_bytes);
    }
    extent += (count - 1) * stride;
  }

  std::set<std::pair<int, std::optional<int>>> tables;
  std::set<std::pair<int, void*>> places;
  for (size_t layer = 0; layer < specs.size(); ++layer) {
    const auto [data, table] = pool.layers[layer];
    if (data == nullptr || reinterpret_cast<uintptr_t>(data) % kAlignment != 0 || table < 0) {
      refuse("layer {} of the pool needs an address that is a multiple of {}, and a table from 0 on", layer,
             kAlignment);
    }
    if (!places.emplace(table, data).second) refuse("layer {} of the pool has the memory and table of another", layer);
    if (device_.kind() == DeviceKind::kCuda) check_gpu_holds(device_, data, "the pool");
    tables.emplace(table, specs[layer].window);
  }
  if (tables.size() > kMaxPageTables) refuse("the pool has more than {} pairs of a table and a window", kMaxPageTables);
}

void KvCache::bind(const CachePool& pool) {
  pool_ = PagePool(0, pool_.demand());
  entries_.reset();
  arena_ = Arena(device_);
  memory_.data = static_cast<std::byte*>(pool.layers[0].data);
  memory_.blocks = blocks_of(pool);
  tables_ = {};
  callers_tables_.clear();
  for (int place = 0; place < memory_.layers; ++place) {
    const CacheLayout::Layer& layer = attention_.layout.layers()[place];
    const CachePool::Layer& given = pool.layers[layer.index];
    const int window = layer.mask.reach();
    int table = 0;
    while (table < tables_.count && (callers_tables_[table] != given.table || tables_.tables[table].window != window)) {
      ++table;
    }
    if (table == tables_.count) {
      callers_tables_.push_back(given.table);
      add_table(window, int64_t{pool.blocks} * (pool.block_tokens / kPageSize));
    }
    places_[place] = {reinterpret_cast<intptr_t>(given.data) - reinterpret_cast<intptr_t>(memory_.data), table};
  }
  allocate_plan();
}

void KvCache::map(std::span<const CachedSequence* const> batch) {
  for (int request = 0; request < std::ssize(batch); ++request) {
    const CachedSequence* sequence = batch[request];
    holdings_.set(request, sequence != nullptr ? sequence->holding : Holding{.room = -1});
    for (int table = 0; table < tables_.count && sequence != nullptr; ++table) {
      const std::span pages = sequence->pages[table];
      const int64_t width = tables_.tables[table].width;
      entries_->write((table * limits_.requests + request) * width, pages.first(std::min(std::ssize(pages), width)));
    }
  }
  holdings_.send();
  entries_->send();
}

PageTables KvCache::tables(std::span<const BlockTable> block_tables) const {
  PageTables tables = tables_;
  for (int table = 0; table < tables.count; ++table) {
    if (callers_tables_[table] >= std::ssize(block_tables)) {
      refuse("the step has {} block tables, but the pool names table {}", block_tables.size(), callers_tables_[table]);
    }
    const BlockTable& given = block_tables[callers_tables_[table]];
    tables.tables[table].blocks = given.data;
    tables.tables[table].width = given.width;
    tables.tables[table].stride = given.row_stride != 0 ? given.row_stride : given.width;
  }
  return tables;
}

BlockPlan KvCache::block_plan(int sequences, int rows) const {
  BlockPlan plan = plan_;
  plan.sequences = sequences;
  plan.rows = rows;
  return plan;
}

}  // namespace dspark
