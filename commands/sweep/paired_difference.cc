#include "commands/sweep/paired_difference.h"

#include <array>
#include <cmath>
#include <vector>

namespace dspark {

// Each length is a ratio of sums, as in Acceptance::interval. A request's residual is the difference of its two.
std::optional<PairedDifference> paired_difference(const RequestTallies& first, const RequestTallies& other,
                                                  const std::optional<std::string>& group) {
  std::vector<std::array<const RequestTally*, 2>> pairs;
  std::array<double, 2> rounds{};
  std::array<double, 2> accepted{};
  for (const auto& [id, tally] : first) {
    const auto twin = other.find(id);
    if (twin == other.end() || (group && tally.group != *group)) continue;
    pairs.push_back({&tally, &twin->second});
    for (const int side : {0, 1}) {
      rounds[side] += static_cast<double>(pairs.back()[side]->rounds);
      accepted[side] += static_cast<double>(pairs.back()[side]->accepted);
    }
  }
  if (rounds[0] == 0 || rounds[1] == 0) return std::nullopt;

  double squared_residuals = 0;
  double squared_shares = 0;
  for (const auto& pair : pairs) {
    const auto share = [&](int side) { return static_cast<double>(pair[side]->rounds) / rounds[side]; };
    const auto residual = [&](int side) {
      return (static_cast<double>(pair[side]->accepted) - accepted[side] * share(side)) / rounds[side];
    };
    squared_residuals += std::pow(residual(1) - residual(0), 2);
    squared_shares += std::pow((share(0) + share(1)) / 2, 2);
  }
  PairedDifference difference{accepted[1] / rounds[1] - accepted[0] / rounds[0]};
  if (squared_shares < 1) {
    const double margin = margin_of_error(squared_residuals, 1 / squared_shares);
    difference.interval = {difference.mean - margin, difference.mean + margin};
  }
  return difference;
}

}  // namespace dspark
