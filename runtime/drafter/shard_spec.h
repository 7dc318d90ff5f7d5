#pragma once

#include <string>
#include <vector>

#include "collectives/group.h"
#include "dspark/drafter.h"
#include "model/drafter/activations.h"
#include "model/drafter/drafter_shape.h"
#include "model/weights/weight_table.h"
#include "runtime/engine/drafter_options.h"
#include "runtime/engine/memory_use.h"

namespace dspark {

/// All that follows from the options and config.json for one rank, before any device or weight is touched.
struct ShardSpec {
  /// `shard` is the rank's place in its job, which DrafterOptions::one_rank_of overrides. Refuses options that are out
  /// of range, or more ranks than heads.
  ShardSpec(DrafterOptions drafter_options, DrafterConfig drafter_config, Shard shard);

  int draft_tokens() const { return options.draft_tokens(config); }
  int block_rows() const { return options.block_rows(config); }
  DrafterInfo info() const;
  ReductionLimits reduction_limits() const;

  int64_t cache_bytes_per_token() const { return shape.attention.bytes_per_token(options.kv_cache); }
  Activations allocate_activations(Arena& arena) const;
  MemoryUse memory(int64_t cache_tokens) const;

  /// One for each option that contradicts the checkpoint.
  std::vector<std::string> warnings() const;
  /// Refuses a model that the GPU kernels have no room for.
  void check_gpu_limits() const;

  DrafterOptions options;
  DrafterConfig config;
  ShardShape shape;
  WeightTable weights;
};

}  // namespace dspark
