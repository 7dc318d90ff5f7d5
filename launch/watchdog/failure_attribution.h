#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "launch/watchdog/ending.h"

namespace dspark {

/// After a failure, a rank that stays silent this long is taken for its cause. No shorter silence ever counts.
inline constexpr Seconds kShortestSilence{1.5};
/// How long rank 0 goes on listening after the first failure, before it says whose fault that was.
inline constexpr Seconds kRollCall{2};

/// What a watchdog knows of one rank.
struct RankState {
  std::string name;
  /// Its process is gone.
  bool dead = false;
  Seconds silence{};
  /// Its host is silent too.
  bool cut_off = false;
  std::optional<Ending> signal;
  std::optional<Ending> failure;
  /// How long the failure has been known.
  Seconds failure_age{};
};

/// The end of the job, if a rank is dead or has been silent too long. This comes before what the live ranks report,
/// since a rank that times out is only the victim of another.
std::optional<Ending> blame_lost_ranks(const std::vector<RankState>& ranks, Seconds timeout);

/// The end of a job whose ranks all live: at once on a signal, and on a failure after the roll call. Only rank 0 hears
/// every rank, so only it can tell.
std::optional<Ending> weigh_reports(const std::vector<RankState>& ranks);

}  // namespace dspark
