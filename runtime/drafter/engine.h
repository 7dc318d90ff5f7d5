#pragma once

#include <map>
#include <vector>

#include "collectives/rank.h"
#include "model/drafter/drafter_model.h"
#include "model/drafter/drafter_weights.h"
#include "runtime/drafter/embedding_stage.h"
#include "runtime/drafter/round_buffer.h"
#include "runtime/drafter/shard_spec.h"

namespace dspark {

/// Executes round plans on one rank. A round allocates no device memory, and is one graph launch.
class Engine {
 public:
  /// Without `files`, the weights are noise. `spec` and `rank` must outlive the engine. It talks to no other rank.
  Engine(const ShardSpec& spec, Rank& rank, const DrafterFiles* files, int cache_pages);

  /// Call once, on all ranks at about the same time: capturing a collective may have to reach the others.
  void capture_rounds();

  void load(const DrafterFiles& files);

  /// Enqueues the copy of some rows of `taps` to the context rows from `first` on.
  void stage(const Taps& taps, Range source, int first) { stage_.put(taps, source, first); }
  /// Likewise for the block at this place in the next plan, whose `stand_in` is kGivenEmbedding.
  void stage(const Embeddings& embeddings, int place) { embedding_stage_.put(embeddings, place); }

  /// Writes the plan's context rows to the cache, drafts for its blocks, and waits.
  void run(const RoundPlan& plan);

  /// The drafts of the plan that ran last. Every rank must ask, for logits are gathered from all.
  std::vector<Draft> drafts(const RoundPlan& plan);

  /// Enqueues the last round again: as captured, or one operation at a time through a benchmark's own hands.
  void replay_last_round() const { graphs_.at(last_shape_)(); }
  void enqueue_last_round(Operations& ops, Group& group) const { enqueue(last_shape_, ops, group); }

  const Weights& weights() const { return weights_; }
  const Activations& activations() const { return activations_; }

 private:
  bool wants_logits(const RoundPlan::Block& block) const;
  void enqueue(RoundShape shape, Operations& ops, Group& group) const;

  const ShardSpec& spec_;
  Rank& rank_;
  Arena arena_;
  Weights weights_;
  DraftVocabulary vocabulary_;
  DrafterModel model_;
  CacheMemory cache_;
  ContextActivations context_;
  Activations activations_;
  TapStage stage_;
  EmbeddingStage embedding_stage_{activations_.partial, rank_.device()};
  RoundBuffer round_buffer_;
  std::vector<RoundShape> shapes_;
  std::map<RoundShape, Work> graphs_;
  RoundShape last_shape_;
};

}  // namespace dspark
