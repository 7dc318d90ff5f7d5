#pragma once

#include "model/checkpoint/model_folder.h"
#include "runtime/drafter/drafter_options.h"
#include "runtime/settings/setting.h"

namespace dspark {

/// The keys that an experiment and the library's settings share. Calls `visit(name, field)`, for numbers
/// `visit(name, field, limits)`, and for models `visit(name, field, path_finder)`.
template <class MaybeConstSetup, class Visit>
void for_each_drafter_key(MaybeConstSetup& setup, const Visit& visit) {
  visit("drafter.path", setup.drafter.path, &find_model);
  visit("drafter.tokens", setup.drafter.tokens, Limits{0, kMaxDraftTokens});
  visit("drafter.window", setup.drafter.window, Limits{1, kNoWindow});
  visit("drafter.weights", setup.drafter.weights);
  visit("drafter.kv_cache", setup.drafter.kv_cache);
  visit("drafter.sampling", setup.drafter.sampling);
  visit("drafter.certified_argmax", setup.drafter.certified_argmax);
  visit("drafter.random_weights", setup.drafter.random_weights);
  visit("target.path", setup.drafter.target, &find_model);
  visit("target.taps", setup.drafter.taps);
  visit("runtime.device", setup.runtime.device);
  visit("runtime.gpu", setup.runtime.gpu, Limits{0, 1023});
  visit("runtime.collectives", setup.runtime.collectives);
  visit("runtime.kernels", setup.runtime.kernels);
  visit("runtime.max_batch", setup.runtime.max_batch, Limits{1, kMaxBatch});
  visit("runtime.cache_tokens", setup.runtime.cache_tokens, Limits{1, kMaxCacheTokens, "auto"});
  visit("runtime.prefill_rows", setup.runtime.prefill_rows, Limits{1, kMaxPrefillRows});
  visit("runtime.timeout_s", setup.runtime.timeout, Limits{0.1, 86400});
  visit("runtime.batch_invariant", setup.runtime.batch_invariant);
}

}  // namespace dspark
