#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "commands/experiment/result_json.h"

namespace dspark {

/// The greatest logits of a row, greatest first, and the lowest id first among equals.
struct TopLogits {
  TopLogits(std::span<const float> logits, int count);

  std::vector<int32_t> ids;
  std::vector<float> values;
};

/// Sets `top_ids` and `top_logits`, with a list for each row.
void add_top_logits(std::span<const TopLogits> rows, ResultJson& line);

}  // namespace dspark
