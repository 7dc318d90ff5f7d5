#pragma once

#include "model/target/target_model.h"
#include "model/weights/weight_table.h"
#include "runtime/engine/drafter_options.h"
#include "runtime/engine/memory_use.h"

namespace dspark {

/// A prompt is padded to blocks of this many rows. MLA takes each for a sequence of its own, on the same pages.
inline constexpr int kPromptBlockRows = 16;

/// All that a target is started with.
struct TargetSetup {
  /// For `target.path` and the `runtime` keys. No request may reserve more than its `least_cache_tokens`.
  DrafterOptions runtime;
  TargetOptions options;
  Decoding decoding;
  TapChoice taps;
  /// The most that one request brings to a pass.
  int drafts = 0;
  /// For a bench on random weights: only so many of the config's, from the first.
  std::optional<int> layers;
};

/// The device memory of a rank that is not weights.
struct TargetBuffers {
  CacheMemory cache;
  DeltaMemory memory;
  TargetActivations activations;
  VerifierActivations verifying;
};

/// All that follows from the setup and config.json for one rank, before any device or weight is touched.
struct TargetShardSpec {
  /// Refuses more ranks than heads or experts.
  TargetShardSpec(TargetSetup target_setup, TargetConfig target_config, Shard shard);

  int prompt_blocks() const;
  int verified_rows() const { return setup.runtime.max_batch * (1 + setup.drafts); }
  int rows() const { return std::max(prompt_blocks() * kPromptBlockRows, verified_rows()); }
  /// Whether attention has a prefill kernel to take them. Under batch invariance it does not, so that a row has the
  /// same bits in a prompt as in a later pass.
  bool takes_whole_prompts() const {
    return std::holds_alternative<GqaShape>(config.attention) && !setup.runtime.batch_invariant;
  }
  ReductionLimits reduction_limits() const;

  DeltaMemory allocate_memory(Arena& arena) const;
  TargetBuffers allocate(Arena& arena, int cache_pages) const;
  int64_t cache_bytes_per_token() const { return shape.attention.bytes_per_token(CacheFormat::kBf16); }
  /// KDA's states count as cache.
  MemoryUse memory(int64_t cache_tokens) const;

  /// Refuses a model that the GPU kernels have no room for.
  void check_gpu_limits() const;

  TargetSetup setup;
  TargetConfig config;
  TargetShape shape;
  WeightTable weights;
};

}  // namespace dspark
