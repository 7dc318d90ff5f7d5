#include "runtime/replay/round_line.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "runtime/reports/result_json.h"

namespace dspark {
namespace {

ResultJson numbers(std::span<const float> values) {
  ResultJson list = ResultJson::array();
  for (const float value : values) list.push_back(as_printed(value));
  return list;
}

/// The ids of the `count` greatest logits, greatest first, and the lowest id first among equals.
std::vector<int32_t> top_ids(std::span<const float> logits, int count) {
  // NaN has no place in an order.
  const auto logit = [&](int32_t id) { return std::fmax(logits[id], -std::numeric_limits<float>::infinity()); };
  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::partial_sort(ids, ids.begin() + count, {}, [&](int32_t id) { return std::pair(-logit(id), id); });
  ids.resize(count);
  return ids;
}

/// The row of a [tokens, width] matrix that belongs to one of the draft's tokens.
std::span<const float> row_of(std::span<const float> matrix, size_t token, const Draft& draft) {
  const size_t width = matrix.size() / draft.tokens.size();
  return matrix.subspan(token * width, width);
}

void add_top_logits(const Draft& draft, int count, ResultJson& line) {
  line["top_ids"] = ResultJson::array();
  line["top_logits"] = ResultJson::array();
  for (size_t token = 0; token < draft.tokens.size(); ++token) {
    const std::span<const float> logits = row_of(draft.logits, token, draft);
    const std::vector<int32_t> ids = top_ids(logits, count);
    std::vector<float> values(count);
    std::ranges::transform(ids, values.begin(), [&](int32_t id) { return logits[id]; });
    line["top_ids"].push_back(ids);
    line["top_logits"].push_back(numbers(values));
  }
}

}  // namespace

std::string round_line(const std::string& request, int position, const Draft& draft, int accepted,
                       const ReplayOptions& options) {
  ResultJson line{{"request", request},
                  {"position", position},
                  {"drafts", draft.tokens},
                  {"confidence", numbers(draft.confidence)},
                  {"accepted", accepted}};
  if (options.top_logits > 0) add_top_logits(draft, options.top_logits, line);
  if (options.final_hidden) {
    ResultJson& rows = line["final_hidden"] = ResultJson::array();
    for (size_t token = 0; token < draft.tokens.size(); ++token) {
      rows.push_back(numbers(row_of(draft.hidden, token, draft)));
    }
  }
  return to_text(line) + '\n';
}

}  // namespace dspark
