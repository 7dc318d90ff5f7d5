#pragma once

#include <filesystem>
#include <vector>

#include "model/drafter/drafter_model.h"
#include "runtime/drafter/drafter_spec.h"
#include "runtime/engine/device_step.h"
#include "runtime/engine/engine.h"

namespace dspark {

/// Runs a drafter's steps on one rank. Only the operations that touch a step's own arrays are launched one by one: the
/// model between them is one graph launch.
class DrafterEngine final : public Engine<DrafterSpec> {
 public:
  /// For `start`.
  explicit DrafterEngine(OpenedModel<DrafterSpec>& model);

  void run(const DeviceStep& step) const { enqueue(step, rank().device(), rank().group(), /*as_graph=*/true); }
  /// Likewise, but one operation at a time: for a caller's capture, or through a profiler's `ops`.
  void enqueue(const DeviceStep& step, Operations& ops, Group& group, bool as_graph = false) const;

  /// Called by every rank.
  void bind_cache(const CachePool& pool);
  /// Called by every rank, as Drafter::reload.
  void reload(const std::filesystem::path& folder);
  /// Whether the last reload failed after it had begun to replace weights.
  bool is_damaged() const { return is_damaged_; }

  /// Where the rows of a step without taps must lie.
  Matrix<Bf16> staged_taps() const { return context_.taps; }
  const DrafterActivations& activations() const { return activations_; }
  const DraftVocabulary& vocabulary() const { return vocabulary_; }

 private:
  void load(const DrafterFiles& files) override;
  std::vector<PassShape> captured_shapes() const override;
  void enqueue_captured(PassShape shape) const override { forward(shape, rank().device(), rank().group()); }

  BlockPlan block_plan(PassShape shape) const;
  DrafterBatch batch_of(PassShape shape) const;
  /// Takes in the step's `rows`, and plans a pass of this shape over them.
  void prepare(const DeviceStep& step, Range rows, PassShape shape, Operations& ops) const;
  void forward(PassShape shape, Operations& ops, Group& group) const;
  void emit(const DeviceStep& step, PassShape shape, Operations& ops) const;

  DraftVocabulary vocabulary_;
  DrafterModel model_;
  ContextActivations context_;
  DrafterActivations activations_;
  /// With the arrays that no step changes.
  PlanRound plan_;
  bool is_damaged_ = false;
};

}  // namespace dspark
