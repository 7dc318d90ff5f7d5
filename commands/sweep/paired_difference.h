#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "commands/results/acceptance.h"

namespace dspark {

/// What a sweep needs of a request, to pair it with the same one under other settings.
struct RequestTally {
  std::string group;
  int64_t rounds = 0;
  int64_t accepted = 0;
};
/// By id.
using RequestTallies = std::map<std::string, RequestTally>;

struct PairedDifference {
  double mean = 0;
  /// At 95%, over further requests like these. It takes two requests.
  std::optional<Interval> interval;
};

/// The acceptance length of `other` less that of `first`, over the requests of `group` that both have, or over all.
/// Requests differ far more than drafters do, and pairing them cancels that. None unless both have rounds.
std::optional<PairedDifference> paired_difference(const RequestTallies& first, const RequestTallies& other,
                                                  const std::optional<std::string>& group = {});

}  // namespace dspark
