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

  for (size_t b = 0; b < lengths.size(); ++b) {
    const PlannedBlock block = b < blocks.size() ? blocks[b] : PlannedBlock{};
    size_t row = (b + 1) * (slots.size() / lengths.size()) - block.positions.size();
    for (int position = block.positions.begin; position < block.positions.end; ++position, ++row) {
      positions[row] = position;
      slots[row] = block.table->slot(position);
    }
    lengths[b] = block.positions.end;
    const int used = ceil_div(lengths[b], kPageSize);
    if (used > 0) std::copy_n(block.table->pages.begin(), used, pages + page_starts[b]);
    page_starts[b + 1] = page_starts[b] + used;
  }
  *used_bytes_ = static_cast<int32_t>(arrays.bytes(page_starts.back()));
}

Blocks PlanBuffer::fetch(const BlockArrays& arrays) const {
  device_.fetch(device_copy_, host_, used_bytes_);
  return {.rows = {static_cast<int>(arrays.slots.count), on_device(arrays.positions), on_device(arrays.slots)},
          .tokens = on_device(arrays.tokens),
          .sequences = {static_cast<int>(arrays.lengths.count), on_device(arrays.lengths),
                        on_device(arrays.page_starts), on_device(arrays.pages(0))}};
}

}  // namespace dspark
