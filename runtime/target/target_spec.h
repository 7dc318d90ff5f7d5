#pragma once

#include <memory>
#include <vector>

#include "collectives/rank.h"
#include "model/target/target_model.h"
#include "model/weights/weight_files.h"
#include "model/weights/weight_table.h"
#include "runtime/engine/graph_cache.h"
#include "runtime/engine/kv_cache.h"
#include "runtime/engine/memory_use.h"
#include "runtime/engine/runtime_options.h"

namespace dspark {

/// A prompt is padded to blocks of this many rows. MLA takes each for a sequence of its own, on the same pages.
inline constexpr int kPromptBlockRows = 16;

/// All that a target is started with.
struct TargetSetup {
  const std::filesystem::path& folder() const { return path; }
  bool has_random_weights() const { return options.random_weights; }

  std::filesystem::path path;
  /// No request may reserve more than its `least_cache_tokens`.
  RuntimeOptions runtime;
  TargetOptions options;
  Decoding decoding;
  TapChoice taps;
  /// The most that one request brings to a pass.
  int drafts = 0;
  /// For a bench on random weights: only so many of the config's, from the first.
  std::optional<int> layers;
};

/// The device memory of a rank beside its weights and its cache.
struct TargetBuffers {
  DeltaMemory memory;
  TargetActivations activations;
  VerifierActivations verifying;
  Matrix<Bf16> taps;
};

/// All that follows from the setup and config.json for one rank, before any device or weight is touched.
struct TargetSpec {
  using Setup = TargetSetup;
  using Files = WeightFiles;
  static constexpr const char* kName = "target";

  /// Refuses more ranks than heads or experts.
  TargetSpec(TargetSetup target_setup, TargetConfig target_config, Shard shard);

  static TargetConfig read_config(const std::filesystem::path& folder) { return read_target_config(folder); }
  std::unique_ptr<Files> open_files(const std::filesystem::path& folder) const;

  /// The shapes that a pass which verifies is padded to, in order. One with a row for each request has no drafts.
  std::vector<PassShape> pass_shapes() const;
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
  TargetBuffers allocate(Arena& arena) const;
  static CacheFormat cache_format() { return CacheFormat::kBf16; }
  int64_t cache_bytes_per_token() const { return shape.attention.bytes_per_token(cache_format()); }
  KvCache::Limits cache_limits() const;
  /// KDA's states count as cache.
  MemoryUse memory(int64_t cache_tokens) const;

  /// Refuses a model that the GPU kernels have no room for.
  void check_gpu_limits() const;
  void fit_to(const Rank& rank) const {
    if (rank.device().kind() == DeviceKind::kCuda) check_gpu_limits();
  }

  TargetSetup setup;
  TargetConfig config;
  TargetShape shape;
  WeightTable weights;
};

}  // namespace dspark
