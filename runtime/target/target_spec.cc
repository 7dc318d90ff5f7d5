#include "runtime/target/target_spec.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "kernels/ops/mix_residuals.h"
#include "model/target/target_weights.h"
#include "runtime/engine/model_limits.h"

namespace dspark {
namespace {

TargetConfig first_layers(TargetConfig config, std::optional<int> count) {
  config.layers.resize(count.value_or(config.depth()));
  return config;
}

Shard checked(Shard place, const TargetConfig& config, const TargetSetup& setup) {
  const Shard shard = share_of(place, setup.runtime.one_rank_of);
  const std::filesystem::path& folder = setup.path;
  check_enough(heads_of(config.attention), "attention heads", shard, folder);
  if (config.kda.heads > 0) check_enough(config.kda.heads, "KDA heads", shard, folder);
  if (config.moe.experts > 0) check_enough(config.moe.experts, "experts", shard, folder);
  return shard;
}

}  // namespace

TargetSpec::TargetSpec(TargetSetup target_setup, TargetConfig target_config, Shard shard)
    : setup(std::move(target_setup)),
      config(first_layers(std::move(target_config), setup.layers)),
      shape(config, checked(shard, config, setup), setup.options),
      weights(target_weights(config, shape)) {}

std::unique_ptr<WeightFiles> TargetSpec::open_files(const std::filesystem::path& folder) const {
  return std::make_unique<WeightFiles>(open_target_files(weights, config, shape, folder));
}

// A request has 1, 1.5, 2, 3, 4, 6, 8 and so on rows on average, so padding wastes at most a third.
std::vector<PassShape> TargetSpec::pass_shapes() const {
  std::vector<PassShape> shapes;
  for (const int requests : size_buckets(setup.runtime.max_batch)) {
    const int most = requests * (1 + setup.drafts);
    for (int rows = requests; rows < most; rows *= 2) {
      shapes.push_back({.requests = requests, .rows = rows});
      if (rows > 1 && rows + rows / 2 < most) shapes.push_back({.requests = requests, .rows = rows + rows / 2});
    }
    shapes.push_back({.requests = requests, .rows = most});
  }
  return shapes;
}

// Attention takes no more sequences than a batch can have.
int TargetSpec::prompt_blocks() const {
  return std::min(ceil_div(setup.runtime.prefill_rows, kPromptBlockRows), kMaxBatch);
}

ReductionLimits TargetSpec::reduction_limits() const {
  return {.rows = rows(), .width = std::max(shape.hidden, padded(config.moe.latent))};
}

DeltaMemory TargetSpec::allocate_memory(Arena& arena) const {
  DeltaMemory memory{.layers = config.kda_layers(config.depth()),
                     .heads = shape.kda.heads.size(),
                     .width = config.kda.width,
                     .slots = setup.runtime.max_batch,
                     .records = setup.drafts > 0 ? verified_rows() : 0};
  const int64_t slots = int64_t{memory.layers} * memory.slots;
  const int64_t records = int64_t{memory.layers} * memory.records;
  memory.states = arena.array<float>(slots * memory.heads * memory.width * memory.width);
  memory.histories = arena.array<Bf16>(slots * kHistory * memory.channels());
  memory.steps = arena.array<float>(records * memory.channels());
  memory.inputs = arena.array<Bf16>(records * memory.channels());
  return memory;
}

TargetBuffers TargetSpec::allocate(Arena& arena) const {
  return {allocate_memory(arena),
          TargetActivations::allocate(arena, config, shape, rows(), setup.runtime.batch_invariant),
          VerifierActivations::allocate(arena, config, shape, setup.decoding, verified_rows()),
          arena.matrix<Bf16>(rows(), static_cast<int>(setup.taps.layers.size()) * config.hidden)};
}

// Each block of a prompt lists the pages of all before it again.
KvCache::Limits TargetSpec::cache_limits() const {
  return {.requests = setup.runtime.max_batch,
          .sequences = std::max(prompt_blocks(), setup.runtime.max_batch),
          .rows = rows(),
          .longest_context = static_cast<int>(setup.runtime.least_cache_tokens)};
}

MemoryUse TargetSpec::memory(int64_t cache_tokens) const {
  Arena states;
  Arena all;
  allocate_memory(states);
  allocate(all);
  return {.weights = bytes_of(weights),
          .cache = cache_tokens * cache_bytes_per_token() + states.bytes(),
          .workspace = all.bytes() - states.bytes()};
}

void TargetSpec::check_gpu_limits() const {
  const std::filesystem::path& folder = setup.path;
  check_gpu_limits_of(shape.attention, shape.hidden, folder);
  check_gpu_limit("linear_attn_config.head_dim", config.kda.width, kMaxGpuDeltaWidth, folder);
  check_gpu_limit("linear_attn_config.num_heads", config.kda.heads, kMaxGpuDeltaHeads, folder);
  if (config.residual_block > 0) {
    check_gpu_limit("num_hidden_layers / attn_res_block_size", ceil_div(config.depth(), config.residual_block),
                    kMaxGpuResidualBlocks, folder);
  }
  check_gpu_limit("routed_expert_hidden_size", config.moe.latent, kMaxNormWidth, folder);
}

}  // namespace dspark
