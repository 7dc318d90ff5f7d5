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

Shard checked(Shard shard, const DrafterOptions& options, const DrafterConfig& config) {
  check_range("drafter.tokens", options.draft_tokens(config), 0, kMaxDraftTokens);
  check_range("runtime.max_batch", options.max_batch, 1, kMaxBatch);
  check_range("runtime.prefill_rows", options.prefill_rows, 1, kMaxPrefillRows);
  check_range("runtime.cache_tokens", options.cache_tokens.value_or(1), 1, kMaxCacheTokens);
  if (options.certified_argmax) check_certified_argmax(options);
  shard = share_of(shard, options.one_rank_of);
  check_enough(config.mla.heads, "attention heads", shard, options.path);
  return shard;
}

}  // namespace

int DrafterOptions::cache_pages() const {
  return static_cast<int>(
      ceil_div(std::clamp<int64_t>(cache_tokens.value_or(wanted_cache_tokens), 1, kMaxCacheTokens), kPageSize));
}

int64_t DrafterOptions::tokens_in_cache_pages() const { return int64_t{cache_pages()} * kPageSize; }

int64_t cache_footprint(int context, const DrafterOptions& options, const DrafterConfig& config) {
  return round_up(int64_t{context} + options.block_rows(config), kPageSize);
}

ShardSpec::ShardSpec(DrafterOptions drafter_options, DrafterConfig drafter_config, Shard shard)
    : options(std::move(drafter_options)),
      config(std::move(drafter_config)),
      shape(config, checked(shard, options, config), options.weights),
      weights(drafter_weights(config, shape, options.certified_argmax)) {
  borrow_weights(*this);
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

Cache ShardSpec::cache(int slots) const {
  return {nullptr, config.layers, slots, shape.mla.latent_rank, shape.mla.rope_dim, options.kv_cache};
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
  if (config.block_size && draft_tokens() != *config.block_size && draft_tokens() != 0) {
    found.push_back(fmt::format("drafter.tokens is {}, but the checkpoint's block_size is {}; acceptance may fall",
                                draft_tokens(), *config.block_size));
  }
  if (config.tap_kind && options.tap_kind(config) != *config.tap_kind) {
    found.push_back(fmt::format("target.taps is {}, but the checkpoint's aux_hidden_stream is {}; acceptance will fall",
                                name_of(options.tap_kind(config)), name_of(*config.tap_kind)));
  }
  return found;
}

void ShardSpec::check_gpu_limits() const {
  check_gpu_limits_of(shape.mla, shape.hidden, options.path);
  check_gpu_limit("markov_rank", config.markov_rank, kMaxGpuMarkovRank, options.path);
  if (config.norm_taps) check_gpu_limit("target_hidden_size", shape.tap_width, kMaxNormWidth, options.path);
}

}  // namespace dspark
