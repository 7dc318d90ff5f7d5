#include "runtime/drafter/drafter_spec.h"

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

void check_certified_argmax(const DrafterOptions& options, const RuntimeOptions& runtime) {
  if (options.weights != WeightFormat::kBf16) {
    refuse("drafter.certified_argmax gives the drafts of bf16 weights, but drafter.weights is {}",
           name_of(options.weights));
  }
  if (runtime.batch_invariant) {
    refuse("drafter.certified_argmax serves only small batches, so it cannot go with runtime.batch_invariant");
  }
  if (options.inspect) {
    refuse(
        "drafter.certified_argmax computes few logits, so it cannot give the top logits or final hidden states that "
        "are asked for");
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
}

/// Slots are 32-bit, and each page table has its own share of them. A given size that exceeds it is refused, and an
/// automatic one is cut.
void fit_cache_to_page_tables(DrafterSetup& setup, int tables) {
  auto& [options, runtime] = setup;
  if (tables > kMaxPageTables) {
    refuse("{}: layer_types needs {} page tables, but the limit is {}", (options.path / "config.json").string(), tables,
           kMaxPageTables);
  }
  const int64_t most = kMaxCacheTokens / tables / kPageSize * kPageSize;
  check_range("runtime.cache_tokens", runtime.cache_tokens.value_or(1), 1, most);
  runtime.wanted_cache_tokens = std::min(runtime.wanted_cache_tokens, most);
}

Shard checked(Shard shard, const DrafterSetup& setup, const DrafterConfig& config) {
  const auto& [options, runtime] = setup;
  check_range("drafter.window", options.window.value_or(1), 1, kNoWindow);
  check_range("runtime.max_batch", runtime.max_batch, 1, kMaxBatch);
  check_range("runtime.prefill_rows", runtime.prefill_rows, 1, kMaxPrefillRows);
  if (options.draft_tokens(config) > kMaxDraftTokens) {
    refuse("{}: block_size asks for {} drafts, but the limit is {}; set drafter.tokens",
           (options.path / "config.json").string(), options.draft_tokens(config), kMaxDraftTokens);
  }
  check_range("drafter.tokens", options.tokens.value_or(0), 0, kMaxDraftTokens);
  check_windows(options, config);
  if (options.certified_argmax) check_certified_argmax(options, runtime);
  shard = share_of(shard, runtime.one_rank_of);
  check_enough(heads_of(config.attention), "attention heads", shard, options.path);
  return shard;
}

}  // namespace

DrafterSpec::DrafterSpec(DrafterSetup drafter_setup, DrafterConfig drafter_config, Shard shard)
    : setup(std::move(drafter_setup)),
      config(std::move(drafter_config)),
      shape(config, checked(shard, setup, config), options().weights, options().window),
      weights(drafter_weights(config, shape, options().certified_argmax)) {
  fit_cache_to_page_tables(setup, shape.attention.layout.tables());
  mark_lent_weights(*this);
}

std::unique_ptr<DrafterFiles> DrafterSpec::open_files(const std::filesystem::path& folder) const {
  return std::make_unique<DrafterFiles>(weights, config, folder, options().target);
}

DrafterInfo DrafterSpec::info() const {
  return {.hidden = config.hidden,
          .vocabulary = config.vocabulary,
          .tap_layers = config.tap_layers,
          .tap_width = config.tap_width,
          .tap_kind = options().tap_kind(config),
          .tokens = draft_tokens(),
          .block_rows = block_rows(),
          .mask_token = config.mask_token,
          .max_batch = setup.runtime.max_batch,
          .max_positions = config.max_positions,
          .has_confidence = config.confidence_head};
}

ReductionLimits DrafterSpec::reduction_limits() const {
  return {.rows = std::max(setup.runtime.prefill_rows, setup.runtime.max_batch * block_rows()), .width = shape.hidden};
}

KvCache::Limits DrafterSpec::cache_limits() const {
  return {.requests = step_requests(),
          .sequences = setup.runtime.max_batch,
          .rows = setup.runtime.max_batch * block_rows(),
          .context_rows = setup.runtime.prefill_rows,
          .block_rows = block_rows(),
          .longest_context = config.max_positions};
}

DrafterActivations DrafterSpec::allocate_activations(Arena& arena) const {
  return DrafterActivations::allocate(
      arena, shape, setup.runtime.max_batch, block_rows(),
      {options().inspect, options().samples(), setup.runtime.batch_invariant, options().certified_argmax});
}

MemoryUse DrafterSpec::memory(int64_t cache_tokens) const {
  Arena counter;
  ContextActivations::allocate(counter, config, shape, setup.runtime.prefill_rows);
  allocate_activations(counter);
  return {.weights = bytes_of(weights), .cache = cache_tokens * cache_bytes_per_token(), .workspace = counter.bytes()};
}

void DrafterSpec::check_gpu_limits() const {
  check_gpu_limits_of(shape.attention, shape.hidden, setup.folder());
  check_gpu_limit("markov_rank", config.markov_rank, kMaxGpuMarkovRank, setup.folder());
  if (config.norm_taps) check_gpu_limit("target_hidden_size", shape.tap_width, kMaxNormWidth, setup.folder());
}

void DrafterSpec::fit_to(Rank& rank) {
  if (const int trained = config.trained_drafts().value_or(draft_tokens());
      draft_tokens() != trained && draft_tokens() != 0) {
    rank.warn(fmt::format("drafter.tokens is {}, but the checkpoint's block_size is {}{}; acceptance may fall",
                          draft_tokens(), *config.block_size,
                          config.sample_from_anchor ? "" : fmt::format(", for {} drafts", trained)));
  }
  // It refuses a kind that is left open.
  if (const TapKind kind = options().tap_kind(config); config.tap_kind.value_or(kind) != kind) {
    rank.warn(fmt::format("target.taps is {}, but the checkpoint's aux_hidden_stream is {}; acceptance will fall",
                          name_of(kind), name_of(*config.tap_kind)));
  }
  if (rank.device().kind() == DeviceKind::kCuda) check_gpu_limits();
  borrow_where_possible(*this, rank.device());
}

}  // namespace dspark
