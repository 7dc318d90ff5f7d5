#pragma once

#include <cstdint>
#include <limits>

#include "collectives/topology.h"
#include "commands/experiment/experiment.h"
#include "runtime/drafter/drafter_keys.h"

namespace dspark {

/// The one table of an experiment's keys. Calls `visit` as for_each_drafter_key does.
template <class MaybeConstExperiment, class Visit>
void for_each_key(MaybeConstExperiment& e, const Visit& visit) {
  constexpr double kMaxLength = 1 << 24;
  constexpr double kMaxRows = 1 << 16;

  for_each_drafter_key(e, visit);

  visit("target.weights", e.target.weights);
  visit("target.forget_gate", e.target.forget_gate);
  visit("target.overlap_gates", e.target.overlap_gates);
  visit("target.random_weights", e.target.random_weights);
  visit("target.trust_remote_code", e.trust_remote_code);

  visit("sampling.temperature", e.sampling.temperature, Limits{0, 100});
  visit("sampling.top_k", e.sampling.truncation.top_k, Limits{0, kMaxLength});
  visit("sampling.top_p", e.sampling.truncation.top_p, Limits{1e-6, 1});
  visit("sampling.min_p", e.sampling.truncation.min_p, Limits{0, 1});
  visit("sampling.seed", e.sampling.seed, Limits{0, static_cast<double>(std::numeric_limits<uint64_t>::max())});
  visit("sampling.verification", e.sampling.verification);

  visit("replay.captures", e.replay.captures);
  visit("replay.index", e.replay.index);
  visit("replay.prompt_tokens", e.replay.prompt_tokens, Limits{1, kMaxLength});
  visit("replay.skip_bad", e.replay.skip_bad);
  visit("replay.top_logits", e.replay.top_logits, Limits{0, 1024});
  visit("replay.final_hidden", e.replay.final_hidden);
  visit("replay.costs", e.replay.costs);

  visit("generate.prompts", e.generate.prompts);
  visit("generate.prompt", e.generate.prompt);
  visit("generate.max_new_tokens", e.generate.max_new_tokens, Limits{1, kMaxLength});
  visit("generate.stop_tokens", e.generate.stop_tokens, Limits{0, kMaxLength});
  visit("generate.stop_strings", e.generate.stop_strings);
  visit("generate.confidence_threshold", e.generate.confidence_threshold, Limits{0, 1});
  visit("generate.schedule", e.generate.schedule);
  visit("generate.costs", e.generate.costs);
  visit("generate.compare_plain", e.generate.compare_plain);
  visit("generate.top_logits", e.generate.top_logits, Limits{0, 1024});
  visit("generate.captures", e.generate.captures);
  visit("generate.remote_drafter", e.generate.remote_drafter);

  visit("sweep.drafters", e.sweep.drafters, &find_model);
  visit("sweep.tokens", e.sweep.tokens, Limits{0, kMaxDraftTokens});
  visit("sweep.window", e.sweep.window, Limits{1, kNoWindow});
  visit("sweep.weights", e.sweep.weights);
  visit("sweep.kv_cache", e.sweep.kv_cache);
  visit("sweep.schedule", e.sweep.schedule);
  visit("sweep.max_batch", e.sweep.max_batch, Limits{1, kMaxBatch});
  visit("sweep.target_step_ms", e.sweep.target_step_ms, Limits{1e-3, 1e6});
  visit("sweep.target_row_ms", e.sweep.target_row_ms, Limits{0, 1e6});

  visit("bench.model", e.bench.model);
  visit("bench.layers", e.bench.layers, Limits{1, 1024});
  visit("bench.batch", e.bench.batch, Limits{1, kMaxBatch});
  visit("bench.context", e.bench.context, Limits{1, kMaxLength});
  visit("bench.one_rank_of", e.bench.one_rank_of, Limits{1, 1024});
  visit("bench.repeats", e.bench.repeats, Limits{1, 1e6});
  visit("bench.prefill_tokens", e.bench.prefill_tokens, Limits{0, kMaxLength});
  visit("bench.collective_rows", e.bench.collective_rows, Limits{1, kMaxRows});
  visit("bench.stream_ranks", e.bench.stream_ranks, Limits{1, kMaxPeers});

  visit("serve.listen", e.serve.listen);
  visit("serve.secret_file", e.serve.secret_file);
  visit("serve.address_file", e.serve.address_file);
  visit("serve.metrics", e.serve.metrics);
  visit("serve.client_cache_share", e.serve.client_cache_share, Limits{0.01, 1});
  visit("serve.max_clients", e.serve.max_clients, Limits{1, 1024});
  visit("serve.max_message_bytes", e.serve.max_message_bytes, Limits{1024, 1 << 30});
  visit("serve.idle_timeout_s", e.serve.idle_timeout, Limits{0.1, 1e6});
  visit("serve.drain_timeout_s", e.serve.drain_timeout, Limits{0, 86400});
}

}  // namespace dspark
