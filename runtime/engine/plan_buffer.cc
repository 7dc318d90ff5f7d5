#include "runtime/engine/plan_buffer.h"

#include <limits>

#include "base/error.h"
#include "base/units.h"

namespace dspark {
namespace {

int64_t checked(int64_t bytes) {
  if (bytes > std::numeric_limits<int32_t>::max()) {
    refuse("one pass would list {} of pages; lower runtime.prefill_rows", format_bytes(bytes));
  }
  return bytes;
}

}  // namespace

PlanBuffer::PlanBuffer(int64_t bytes, Device& device)
    : device_(device),
      host_arena_(device, Memory::kHost),
      device_arena_(device),
      host_(host_arena_.array<std::byte>(checked(bytes))),
      device_copy_(device_arena_.array<std::byte>(bytes)),
      used_bytes_(host_arena_.array<int32_t>(1)) {}

void PlanBuffer::write_blocks(const BlockArrays& arrays, std::span<const PlannedBlock> blocks) {
  const std::span<int32_t> lengths = cleared(arrays.lengths);
  const std::span<int32_t> page_starts = cleared(arrays.page_starts);
  const std::span<int32_t> positions = cleared(arrays.positions);
  const std::span<int32_t> slots = cleared(arrays.slots, kNoSlot);
  auto* pages = reinterpret_cast<int32_t*>(host_ + arrays.pages(0).offset);

  const size_t count = lengths.size() / arrays.tables;
  for (size_t b = 0; b < lengths.size(); ++b) {
    page_starts[b + 1] = page_starts[b];
    if (b % count >= blocks.size()) continue;
    const auto& [held, end_row, sequence] = blocks[b % count];
    const PageTable& table = sequence->tables[b / count];
    for (int position = held.begin, row = end_row - held.size(); position < held.end; ++position, ++row) {
      positions[row] = position;
      slots[b / count * positions.size() + row] = table.slot(position);
    }
    const Range listed{table.first_page(held.begin), ceil_div(held.end, kPageSize)};
    lengths[b] = held.end - listed.begin * kPageSize;
    // In a ring, they wrap around once.
    const auto first = table.pages.begin() + listed.begin % std::ssize(table.pages);
    const auto before_wrap = std::min<int64_t>(listed.size(), table.pages.end() - first);
    std::copy_n(table.pages.begin(), listed.size() - before_wrap,
                std::copy_n(first, before_wrap, pages + page_starts[b]));
    page_starts[b + 1] += listed.size();
  }
  *used_bytes_ = static_cast<int32_t>(arrays.bytes(page_starts.back()));
}

Blocks PlanBuffer::fetch(const BlockArrays& arrays) const {
  device_.fetch(device_copy_, host_, used_bytes_);
  return {.rows = {static_cast<int>(arrays.positions.count), on_device(arrays.positions), on_device(arrays.slots),
                   arrays.tables},
          .tokens = on_device(arrays.tokens),
          .sequences = {static_cast<int>(arrays.lengths.count / arrays.tables), on_device(arrays.lengths),
                        on_device(arrays.page_starts), on_device(arrays.pages(0))}};
}

}  // namespace dspark
