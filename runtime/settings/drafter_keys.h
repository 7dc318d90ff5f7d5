#pragma once

#include "runtime/engine/drafter_options.h"
#include "runtime/settings/setting.h"

namespace dspark {

/// The keys that an experiment and the library's settings share. Calls `visit(name, field)`, or for numbers
/// `visit(name, field, limits)`.
template <class MaybeConstOptions, class Visit>
void for_each_drafter_key(MaybeConstOptions& options, const Visit& visit) {
  visit("drafter.path", options.path);
  visit("drafter.tokens", options.tokens, Limits{0, kMaxDraftTokens});
  visit("drafter.window", options.window, Limits{1, kNoWindow});
  visit("drafter.weights", options.weights);
  visit("drafter.kv_cache", options.kv_cache);
  visit("drafter.certified_argmax", options.certified_argmax);
  visit("drafter.random_weights", options.random_weights);
  visit("target.path", options.target);
  visit("target.taps", options.taps);
  visit("runtime.device", options.device);
  visit("runtime.gpu", options.gpu, Limits{0, 1023});
  visit("runtime.collectives", options.collectives);
  visit("runtime.kernels", options.kernels);
  visit("runtime.max_batch", options.max_batch, Limits{1, kMaxBatch});
  visit("runtime.cache_tokens", options.cache_tokens, Limits{1, kMaxCacheTokens, "auto"});
  visit("runtime.prefill_rows", options.prefill_rows, Limits{1, kMaxPrefillRows});
  visit("runtime.timeout_s", options.timeout, Limits{0.1, 86400});
  visit("runtime.batch_invariant", options.batch_invariant);
}

}  // namespace dspark
