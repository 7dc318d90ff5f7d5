#pragma once

#include "model/target/target_model.h"
#include "model/weights/weight_table.h"
#include "runtime/engine/drafter_options.h"
#include "runtime/engine/memory_use.h"

namespace dspark {

/// A prompt runs as blocks of this many rows. Attention takes each for a sequence of its own, on the same pages.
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
  Cache cache;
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
  ReductionLimits reduction_limits() const;

  DeltaMemory allocate_memory(Arena& arena) const;
  TargetBuffers allocate(Arena& arena, int cache_pages) const;
  int64_t cache_bytes_per_token() const { return cache(1).bytes(); }
  /// KDA's states count as cache.
  MemoryUse memory(int64_t cache_tokens) const;

  /// Refuses a model that the GPU kernels have no room for.
  void check_gpu_limits() const;

  TargetSetup setup;
  TargetConfig config;
  TargetShape shape;
  WeightTable weights;

 private:
  Cache cache(int slots) const;
};

}  // namespace dspark
