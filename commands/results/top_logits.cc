#include "commands/results/top_logits.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace dspark {

TopLogits::TopLogits(std::span<const float> logits, int count) {
  // NaN has no place in an order.
  const auto logit = [&](int32_t id) { return std::fmax(logits[id], -std::numeric_limits<float>::infinity()); };
  std::vector<int32_t> all(logits.size());
  std::iota(all.begin(), all.end(), 0);
  std::ranges::partial_sort(all, all.begin() + count, {}, [&](int32_t id) { return std::pair(-logit(id), id); });
  ids.assign(all.begin(), all.begin() + count);
  for (const int32_t id : ids) values.push_back(logits[id]);
}

void add_top_logits(std::span<const TopLogits> rows, ResultJson& line) {
  line["top_ids"] = ResultJson::array();
  line["top_logits"] = ResultJson::array();
  for (const TopLogits& row : rows) {
    line["top_ids"].push_back(row.ids);
    line["top_logits"].push_back(as_printed(row.values));
  }
}

}  // namespace dspark
