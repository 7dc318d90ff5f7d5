#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "commands/schedule/cost_table.h"

namespace dspark {

/// A capture's round at every position, since a schedule that cuts drafts short moves the anchors. Each has a byte for
/// its accepted drafts, and one for each draft's confidence, in 255ths.
using Trace = std::vector<uint8_t>;

struct TracedCapture {
  Trace rounds;
  /// Those before the first round.
  int prompt_tokens = 0;
};
/// By the capture's name.
using Traces = std::map<std::string, TracedCapture>;

/// Without a confidence head, `confidence` is empty.
void add_round(Trace& trace, std::span<const float> confidence, int accepted, int drafts);

/// For each batch of the table, the tokens a second of decoding the captures: `plain`, with `all` drafts, and by
/// `confidence`. Captures are used again if they are too few for the batch. Empty without any. About as in `generate`,
/// `prefill_rows` of the prompts are taken in before each pass; their time is not counted.
ResultJson simulate(const Traces& traces, const CostTable& costs, int drafts, bool has_confidence, int prefill_rows);

}  // namespace dspark
