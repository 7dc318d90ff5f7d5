#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "commands/experiment/result_json.h"

namespace dspark {

/// A pass that verifies, and the drafter's step after it.
struct PassCost {
  int batch = 0;
  /// Anchors and drafts. With no more than the batch, nothing is verified and the drafter only stores context.
  int rows = 0;
  double verify_ms = 0;
  double draft_ms = 0;

  double ms() const { return verify_ms + draft_ms; }
};

/// In the order of batch and then of rows. Each batch has an entry with no drafts, and one with all.
using CostTable = std::vector<PassCost>;

/// From the `costs` of a JSON file, such as a summary.json. Refuses a table that lacks what so many `drafts` need.
CostTable read_costs(const std::filesystem::path& file, int drafts);
ResultJson costs_json(const CostTable& costs);

/// The entries of the least batch that holds so many requests. There must be one.
std::span<const PassCost> costs_for(const CostTable& costs, int requests);
/// The first of those entries that has rows for so many drafts as well.
const PassCost& cost_of(const CostTable& costs, int requests, int drafts);

}  // namespace dspark
