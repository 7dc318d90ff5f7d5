#include "runtime/drafter/shard_spec.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/ops/markov_chain.h"
#include "model/drafter/drafter_weights.h"
#include "runtime/drafter/borrowing.h"
#include "runtime/engine/model_limits.h"

namespace dspark {
namespace {

void check_range(std::string_view key, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) refuse("{} is {}, but must be from {} to {}", key, value, least, most);
}

void check_certified_argmax(const DrafterOptions& options) {
  if (options.weights != WeightFormat::kBf16) {
    refuse("drafter.certified_argmax gives the drafts of bf16 weights, but drafter.weights is {}",
           name_of(options.weights));
  }
  if (options.batch_invariant) {
    refuse("drafter.certified_argmax serves only small batches, so it cannot go with runtime.batch_invariant");
  }
  if (options.needs_logits()) {
    refuse(
        "drafter.certified_argmax computes few logits, so it cannot give the top logits, final hidden states or "
        "probabilities that are asked for");
  }
}

void check_windows(const DrafterOptions& options, const DrafterConfig& config) {
  for (const AttentionMask& mask : config.masks) {
    const int window = std::min(mask.context_window, mask.sliding_window);
    if (window >= options.block_rows(config)) continue;
    refuse(
        "{}: sliding_window is {}, below the {} rows of a block, which trainers and engines read differently; lower "
        "drafter.tokens",
        (options.path / "config.json").string(), window, options.block_rows(config));
  }
  // Slots are 32-bit, and each page table has its own share of them.
  const int tables = options.page_demand(config).tables();
  check_range("runtime.cache_tokens", options.tokens_in_cache_pages(), 1, kMaxCacheTokens / tables);
}

Shard checked(Shard shard, const DrafterOptions& options, const DrafterConfig& config) {
  check_range("drafter.tokens", options.draft_tokens(config), 0, kMaxDraftTokens);
  check_range("runtime.max_batch", options.max_batch, 1, kMaxBatch);
  check_range("runtime.prefill_rows", options.prefill_rows, 1, kMaxPrefillRows);
  check_range("runtime.cache_tokens", options.cache_tokens.value_or(1), 1, kMaxCacheTokens);
  check_range("drafter.window", options.window.value_or(1), 1, kNoWindow);
  check_windows(options, config);
  if (options.certified_argmax) check_certified_argmax(options);
  shard = share_of(shard, options.one_rank_of);
  check_enough(heads_of(config.attention), "attention heads", shard, options.path);
  return shard;
}

}  // namespace

ShardSpec::ShardSpec(DrafterOptions drafter_options, DrafterConfig drafter_config, Shard shard)
    : options(std::move(drafter_options)),
      config(std::move(drafter_config)),
      shape(config, checked(shard, options, config), options.weights, options.window),
      weights(drafter_weights(config, shape, options.certified_argmax)) {
  mark_lent_weights(*this);
}

DrafterInfo ShardSpec::info() const {
  return {.hidden = config.hidden,
          .vocabulary = config.vocabulary,
          .tap_layers = config.tap_layers,
          .tap_width = config.tap_width,
          .tap_kind = options.tap_kind(config),
          .tokens = draft_tokens(),
          .block_rows = block_rows(),
          .mask_token = config.mask_token,
          .max_batch = options.max_batch,
          .max_positions = config.max_positions};
}

ReductionLimits ShardSpec::reduction_limits() const {
  return {.rows = std::max(options.prefill_rows, options.max_batch * block_rows()), .width = shape.hidden};
}

Activations ShardSpec::allocate_activations(Arena& arena) const {
  return Activations::allocate(arena, shape, options.max_batch * block_rows(),
                               {options.needs_logits(), options.batch_invariant, options.certified_argmax});
}

MemoryUse ShardSpec::memory(int64_t cache_tokens) const {
  Arena counter;
  ContextActivations::allocate(counter, config, shape, options.prefill_rows);
  allocate_activations(counter);
  return {.weights = bytes_of(weights), .cache = cache_tokens * cache_bytes_per_token(), .workspace = counter.bytes()};
}

std::vector<std::string> ShardSpec::warnings() const {
  std::vector<std::string> found;
  if (const int trained = config.trained_drafts().value_or(draft_tokens());
      draft_tokens() != trained && draft_tokens() != 0) {
    found.push_back(fmt::format("drafter.tokens is {}, but the checkpoint's block_size is {}{}; acceptance may fall",
                                draft_tokens(), *config.block_size,
                                config.sample_from_anchor ? "" : fmt::format(", for {} drafts", trained)));
  }
  if (config.tap_kind && options.tap_kind(config) != *config.tap_kind) {
    found.push_back(fmt::format("target.taps is {}, but the checkpoint's aux_hidden_stream is {}; acceptance will fall",
                                name_of(options.tap_kind(config)), name_of(*config.tap_kind)));
  }
  return found;
}

void ShardSpec::check_gpu_limits() const {
  check_gpu_limits_of(shape.attention, shape.hidden, options.path);
  check_gpu_limit("markov_rank", config.markov_rank, kMaxGpuMarkovRank, options.path);
  if (config.norm_taps) check_gpu_limit("target_hidden_size", shape.tap_width, kMaxNormWidth, options.path);
}

}  // namespace dspark
