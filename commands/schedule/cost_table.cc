#include "commands/schedule/cost_table.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "kernels/verify_result.h"
#include "runtime/engine/runtime_options.h"

namespace dspark {

CostTable read_costs(const std::filesystem::path& file, int drafts) {
  constexpr double kMostMs = 1e9;
  CostTable costs;
  for (const JsonValue& entry : JsonValue::read(file)["costs"].elements()) {
    const auto batch = static_cast<int>(entry["batch"].integer(1, kMaxBatch));
    costs.push_back({batch, static_cast<int>(entry["rows"].integer(batch, batch * (1 + kMaxDraftTokens))),
                     entry["verify_ms"].number(1e-6, kMostMs), entry["draft_ms"].number(0, kMostMs)});
  }
  if (costs.empty()) refuse("{}: costs is empty", file.string());
  const auto shape = [](const PassCost& cost) { return std::pair(cost.batch, cost.rows); };
  std::ranges::sort(costs, {}, shape);
  if (const auto twice = std::ranges::adjacent_find(costs, {}, shape); twice != costs.end()) {
    refuse("{}: costs has batch {} with {} rows twice", file.string(), twice->batch, twice->rows);
  }
  for (const PassCost& cost : costs) {
    const std::span<const PassCost> entries = costs_for(costs, cost.batch);
    if (entries.front().rows == cost.batch && entries.back().rows >= cost.batch * (1 + drafts)) continue;
    refuse("{0}: for batch {1}, costs needs an entry with {1} rows, and for {2} drafts one with at least {3}",
           file.string(), cost.batch, drafts, cost.batch * (1 + drafts));
  }
  return costs;
}

ResultJson costs_json(const CostTable& costs) {
  ResultJson json = ResultJson::array();
  for (const auto& [batch, rows, verify_ms, draft_ms] : costs) {
    json.push_back({{"batch", batch}, {"rows", rows}, {"verify_ms", verify_ms}, {"draft_ms", draft_ms}});
  }
  return json;
}

std::span<const PassCost> costs_for(const CostTable& costs, int requests) {
  const auto first = std::ranges::lower_bound(costs, requests, {}, &PassCost::batch);
  if (first == costs.end()) fail("no cost is known for a batch of {}", requests);
  return {first, std::ranges::upper_bound(costs, first->batch, {}, &PassCost::batch)};
}

const PassCost& cost_of(const CostTable& costs, int requests, int drafts) {
  const std::span<const PassCost> entries = costs_for(costs, requests);
  if (drafts == 0) return entries.front();
  return *std::ranges::lower_bound(entries.subspan(1), requests + drafts, {}, &PassCost::rows);
}

}  // namespace dspark
