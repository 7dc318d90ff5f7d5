#pragma once

#include <map>
#include <vector>

#include "collectives/rank.h"
#include "dspark/taps.h"
#include "runtime/engine/plan_buffer.h"
#include "runtime/target/target_plan.h"
#include "runtime/target/target_shard_spec.h"

namespace dspark {

/// What the target made of one request's tokens.
struct TargetReply {
  /// How many of them now belong to the request: all of a prompt's, or the anchor and the accepted drafts.
  int kept = 0;
  /// The token that follows those.
  int32_t next = 0;
  /// Of the kept tokens, in host memory, until the next pass.
  Taps taps;
  /// Only if they are kept: a row for each accepted draft, and one for `next`.
  std::vector<float> logits;
};

/// Executes plans on one rank. A pass allocates no device memory. One that verifies or decodes is one graph launch,
/// from the tokens to the rollback.
class TargetEngine {
 public:
  /// `spec` and `rank` must outlive it. It talks to no other rank.
  TargetEngine(const TargetShardSpec& spec, Rank& rank, int cache_pages);

  /// The passes read whatever these hold when they run.
  Weights& weights() { return weights_; }

  /// Call once, on all ranks at about the same time: capturing a collective may have to reach the others.
  void capture_passes();

  /// Returns a reply for each piece. Throws NonFiniteLogits for the first that has no verify result.
  std::vector<TargetReply> run(const TargetPlan& plan);

  /// Enqueues the last pass again: as captured, unless it took prompts, or through a benchmark's own hands.
  void replay_last_pass() const { graphs_.at(last_shape_)(); }
  void enqueue_last_pass(Operations& ops, Group& group) const { enqueue(last_shape_, ops, group); }

 private:
  struct Layout {
    PlanArray<Segment> segments;
    PlanArray<VerifyResult> verify_results;
    PlanArray<int32_t> last_rows;
    BlockArrays blocks;
  };

  static Layout layout_of(TargetPassShape shape);
  int64_t plan_bytes(int cache_pages) const;
  TargetPassShape shape_of(const TargetPlan& plan) const;
  /// Returns the segments as the host holds them.
  std::span<const Segment> write(const TargetPlan& plan, TargetPassShape shape);
  void send_probabilities(const TargetPlan::Piece& piece, int first_row);
  void enqueue(TargetPassShape shape, Operations& ops, Group& group) const;
  std::vector<float> read_logits(Range rows) const;

  const TargetShardSpec& spec_;
  Rank& rank_;
  Arena arena_;
  Arena host_arena_;
  Weights weights_;
  TargetModel model_;
  TargetBuffers buffers_;
  PlanBuffer plan_buffer_;
  // In host memory.
  Matrix<Bf16> taps_;
  VerifyResult* verify_results_;
  std::map<TargetPassShape, Work> graphs_;
  TargetPassShape last_shape_;
};

}  // namespace dspark
