#pragma once

#include <cstdint>
#include <string>

#include "commands/results/acceptance.h"
#include "commands/results/latency_histogram.h"
#include "commands/schedule/simulation.h"

namespace dspark {

/// What a request gained, and its share of the time of each batch that it was in. Those of a run's requests add up.
struct RequestCost {
  int64_t new_tokens = 0;
  /// Those among them that came from rounds with drafts.
  int64_t round_tokens = 0;
  int64_t verified_drafts = 0;
  double prefill_s = 0;
  double draft_s = 0;
  double verify_s = 0;
  /// The part of those three in which the device had work.
  double device_s = 0;
  LatencyHistogram draft_steps;
  LatencyHistogram verify_steps;

  void add(const RequestCost& other);
};

/// All that any summary needs to know of a request, and all that `--resume` needs to recognise it.
struct FinishedRequest {
  std::string id;
  /// Empty: none.
  std::string group;
  RoundTally rounds;
  RequestCost cost;
  /// The start of the text that was drafted, if a tokenizer was at hand.
  std::string excerpt;

  /// The fingerprint of its prompt or its capture.
  uint64_t input = 0;
  /// A hash of all its capture's taps, which are compared only if the file's stamp has changed. 0: unknown.
  uint64_t taps = 0;
  uint64_t file_stamp = 0;

  /// Only with `replay.costs`.
  Trace trace;

  /// A hash of its new tokens.
  uint64_t output = 0;
  /// Whether it is of `generate.compare_plain`'s second pass, and then whether it gave the output of the first.
  bool plain = false;
  bool identical = false;
};

}  // namespace dspark
