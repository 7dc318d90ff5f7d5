#include "runtime/plan_buffer.h"

#include <algorithm>
#include <utility>

namespace dspark {
namespace {

constexpr int32_t kAlignment = 16;

template <class T = int32_t>
T* at(std::byte* base, int32_t offset) {
  return reinterpret_cast<T*>(base + offset);
}

}  // namespace

PlanBuffer::PlanBuffer(const Blueprint& blueprint, int cache_pages, Device& device)
    : device_(device),
      drafts_(blueprint.draft_tokens()),
      block_rows_(blueprint.block_rows()),
      mask_token_(blueprint.config.mask_token),
      host_arena_(device, Memory::kHost),
      device_arena_(device) {
  const int requests = blueprint.options.max_batch;
  const auto take = [&](int count, size_t size = sizeof(int32_t)) {
    return std::exchange(layout_.end, layout_.end + round_up(count * static_cast<int32_t>(size), kAlignment));
  };
  layout_.chain = take((1 + drafts_) * requests, sizeof(Candidate));
  layout_.samplers = take(requests, sizeof(Sampler));
  layout_.lengths = take(requests);
  layout_.page_starts = take(requests + 1);
  layout_.tokens = take(requests * block_rows_);
  layout_.positions = take(requests * block_rows_);
  layout_.slots = take(requests * block_rows_);
  layout_.context_positions = take(blueprint.options.prefill_rows);
  layout_.context_slots = take(blueprint.options.prefill_rows);
  layout_.pages = take(cache_pages);  // last, so that only those in use are copied

  host_ = host_arena_.array<std::byte>(layout_.end);
  resident_ = device_arena_.array<std::byte>(layout_.end);
  used_bytes_ = host_arena_.array<int32_t>(1);
  results_ = host_arena_.array<DraftToken>(int64_t{requests} * drafts_);
}

void PlanBuffer::write(const RoundPlan& plan, RoundShape shape) {
  write_context(plan.context, shape.context_rows);
  const int pages = write_blocks(plan.blocks, shape.requests);
  *used_bytes_ = layout_.pages + round_up(pages * int32_t{sizeof(int32_t)}, kAlignment);
}

void PlanBuffer::write_context(std::span<const RoundPlan::ContextRow> rows, int padded_rows) {
  for (int i = 0; i < padded_rows; ++i) {
    const RoundPlan::ContextRow row = i < std::ssize(rows) ? rows[i] : RoundPlan::ContextRow{};
    at(host_, layout_.context_positions)[i] = row.position;
    at(host_, layout_.context_slots)[i] = row.slot;
  }
}

int PlanBuffer::write_blocks(std::span<const RoundPlan::Block> blocks, int padded_requests) {
  auto* chain = at<Candidate>(host_, layout_.chain);
  std::fill_n(chain, (1 + drafts_) * padded_requests, Candidate{0});
  int pages = 0;
  for (int r = 0; r < padded_requests; ++r) {
    const bool real = r < std::ssize(blocks);
    const RoundPlan::Block block = real ? blocks[r] : RoundPlan::Block{};
    const int length = real ? block.position + block_rows_ : 0;
    chain[r] = make_candidate(0, block.anchor);
    at<Sampler>(host_, layout_.samplers)[r] = block.sampler;
    at(host_, layout_.lengths)[r] = length;
    for (int j = 0; j < block_rows_; ++j) {
      const int row = r * block_rows_ + j;
      at(host_, layout_.tokens)[row] = j == 0 ? block.anchor : mask_token_;
      at(host_, layout_.positions)[row] = block.position + j;
      at(host_, layout_.slots)[row] = real ? block.table->slot(block.position + j) : kNoSlot;
    }
    const int used = ceil_div(length, kPageSize);
    if (real) std::copy_n(block.table->pages.begin(), used, at(host_, layout_.pages) + pages);
    pages += used;
    at(host_, layout_.page_starts)[r + 1] = pages;
  }
  return pages;
}

Batch PlanBuffer::fetch(RoundShape shape) const {
  device_.fetch(resident_, host_, used_bytes_);
  const auto array = [&](int32_t offset) { return at(resident_, offset); };
  return {.context = {shape.context_rows, array(layout_.context_positions), array(layout_.context_slots)},
          .block = {shape.requests * block_rows_, array(layout_.positions), array(layout_.slots)},
          .block_tokens = array(layout_.tokens),
          .sequences = {shape.requests, array(layout_.lengths), array(layout_.page_starts), array(layout_.pages)},
          .samplers = at<Sampler>(resident_, layout_.samplers),
          .chain = {at<Candidate>(resident_, layout_.chain), 1 + drafts_, shape.requests},
          .results = results_};
}

}  // namespace dspark
