#include "runtime/drafter/round_buffer.h"

#include <algorithm>

namespace dspark {

RoundBuffer::RoundBuffer(const ShardSpec& spec, int cache_pages, Device& device)
    : drafts_(spec.draft_tokens()),
      block_rows_(spec.block_rows()),
      tables_(spec.shape.attention.layout.tables()),
      mask_token_(spec.config.mask_token),
      plan_(layout_of({spec.options.prefill_rows, spec.options.max_batch}).blocks.bytes(int64_t{tables_} * cache_pages),
            device),
      host_arena_(device, Memory::kHost),
      results_(host_arena_.array<DraftToken>(int64_t{spec.options.max_batch} * drafts_)) {}

RoundBuffer::Layout RoundBuffer::layout_of(RoundShape shape) const {
  PlanLayout layout;
  return {.chain = layout.add<Candidate>((1 + drafts_) * shape.requests),
          .favourites = layout.add<Candidate>(drafts_ * shape.requests),
          .samplers = layout.add<Sampler>(shape.requests),
          .context_positions = layout.add(shape.context_rows),
          .context_slots = layout.add(tables_ * shape.context_rows),
          .blocks = layout.end_with_blocks(shape.requests, shape.requests * block_rows_, tables_)};
}

void RoundBuffer::write(const RoundPlan& plan, RoundShape shape) {
  const Layout layout = layout_of(shape);
  write_context(std::span(plan.context).first(shape.context_rows > 0 ? plan.context.size() : 0), layout);
  write_blocks(std::span(plan.blocks).first(shape.requests > 0 ? plan.blocks.size() : 0), layout);
}

void RoundBuffer::write_context(std::span<const RoundPlan::ContextRow> rows, const Layout& layout) {
  const std::span<int32_t> positions = plan_.cleared(layout.context_positions);
  const std::span<int32_t> slots = plan_.cleared(layout.context_slots, kNoSlot);
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto [position, sequence] = rows[i];
    positions[i] = position;
    for (int table = 0; table < tables_ && sequence != nullptr; ++table) {
      slots[table * positions.size() + i] = sequence->context_slot(table, position);
    }
  }
}

void RoundBuffer::write_blocks(std::span<const RoundPlan::Block> blocks, const Layout& layout) {
  const std::span<Candidate> chain = plan_.cleared(layout.chain);
  const std::span<Sampler> samplers = plan_.cleared(layout.samplers);
  const std::span<int32_t> tokens = plan_.cleared(layout.blocks.tokens, mask_token_);
  plan_.cleared(layout.favourites);
  std::ranges::fill(chain.first(samplers.size()), make_candidate(0, 0));

  planned_.clear();
  for (size_t r = 0; r < blocks.size(); ++r) {
    const RoundPlan::Block& block = blocks[r];
    chain[r] = make_candidate(0, block.anchor);
    samplers[r] = block.sampler;
    tokens[r * block_rows_] = block.anchor;
    if (block.stand_in) std::ranges::fill(tokens.subspan(r * block_rows_, block_rows_), *block.stand_in);
    planned_.push_back(
        {Range{0, block_rows_}.moved(block.sequence->length), static_cast<int>(r + 1) * block_rows_, block.sequence});
  }
  plan_.write_blocks(layout.blocks, planned_);
}

Batch RoundBuffer::fetch(RoundShape shape) const {
  const Layout layout = layout_of(shape);
  return {.context = {shape.context_rows, plan_.on_device(layout.context_positions),
                      plan_.on_device(layout.context_slots), tables_},
          .blocks = plan_.fetch(layout.blocks),
          .samplers = plan_.on_device(layout.samplers),
          .chain = {plan_.on_device(layout.chain), 1 + drafts_, shape.requests},
          .favourites = {plan_.on_device(layout.favourites), drafts_, shape.requests},
          .results = results_};
}

}  // namespace dspark
