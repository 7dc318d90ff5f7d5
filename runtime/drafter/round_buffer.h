#pragma once

#include <span>

#include "model/drafter/pass.h"
#include "runtime/drafter/shard_spec.h"
#include "runtime/engine/plan_buffer.h"
#include "runtime/engine/round_plan.h"

namespace dspark {

/// Carries a drafter's round plan to the device, and its results back.
class RoundBuffer {
 public:
  RoundBuffer(const ShardSpec& spec, int cache_pages, Device& device);

  /// The device must be idle. Leaves out the plan's context rows, or its blocks, if the shape has none.
  void write(const RoundPlan& plan, RoundShape shape);
  /// Enqueues the copy to the device, and returns the arrays there.
  Batch fetch(RoundShape shape) const;

  /// The last round's tokens for one of its requests.
  std::span<const DraftToken> result(int request) const {
    return {results_ + request * drafts_, static_cast<size_t>(drafts_)};
  }

 private:
  struct Layout {
    PlanArray<Candidate> chain, favourites;
    PlanArray<Sampler> samplers;
    PlanArray<int32_t> context_positions, context_slots;
    BlockArrays blocks;
  };

  Layout layout_of(RoundShape shape) const;
  void write_context(std::span<const RoundPlan::ContextRow> rows, const Layout& layout);
  void write_blocks(std::span<const RoundPlan::Block> blocks, const Layout& layout);

  int drafts_;
  int block_rows_;
  int tables_;
  int32_t mask_token_;
  PlanBuffer plan_;
  /// Kept between rounds, which allocate nothing.
  std::vector<PlannedBlock> planned_;
  Arena host_arena_;
  DraftToken* results_;
};

}  // namespace dspark
