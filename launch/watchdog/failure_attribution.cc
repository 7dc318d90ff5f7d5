#include "launch/watchdog/failure_attribution.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace dspark {
namespace {

template <class Predicate>
std::vector<std::string> names_where(const std::vector<RankState>& ranks, const Predicate& wanted) {
  std::vector<std::string> names;
  for (const RankState& rank : ranks) {
    if (wanted(rank)) names.push_back(rank.name);
  }
  return names;
}

const RankState* first_to_fail(const std::vector<RankState>& ranks) {
  const RankState* first = nullptr;
  for (const RankState& rank : ranks) {
    if (rank.failure && (first == nullptr || rank.failure_age > first->failure_age)) first = &rank;
  }
  return first;
}

Ending attributed(const RankState& rank, Ending ending) {
  ending.reason = fmt::format("{}: {}", rank.name, ending.reason);
  return ending;
}

}  // namespace

std::optional<Ending> blame_lost_ranks(const std::vector<RankState>& ranks, Seconds timeout) {
  const auto dead = names_where(ranks, [](const RankState& rank) { return rank.dead; });
  if (!dead.empty()) {
    return Ending{.reason = fmt::format("lost {}: the process was killed, crashed or ran out of memory",
                                        fmt::join(dead, " and "))};
  }

  const bool troubled = std::ranges::any_of(ranks, [](const RankState& rank) { return rank.failure || rank.signal; });
  const RankState& worst = *std::ranges::max_element(ranks, {}, &RankState::silence);
  if (worst.silence < (troubled ? kShortestSilence : std::max(timeout, kShortestSilence))) return std::nullopt;
  // The ranks of a lost host fall silent within a heartbeat of each other.
  const auto silent = names_where(ranks, [&](const RankState& rank) { return rank.silence > worst.silence / 2; });
  return Ending{.reason = fmt::format("no heartbeat from {} for {:.0f} s: {}", fmt::join(silent, " and "),
                                      worst.silence.count(),
                                      worst.cut_off ? "the host is down or cut off"
                                                    : "the process is stopped, or starved of memory or time")};
}

std::optional<Ending> weigh_reports(const std::vector<RankState>& ranks) {
  const RankState* failed = first_to_fail(ranks);
  const auto signalled = std::ranges::find_if(ranks, [](const RankState& rank) { return rank.signal.has_value(); });
  if (failed == nullptr) {
    if (signalled == ranks.end()) return std::nullopt;
    return signalled == ranks.begin() ? signalled->signal : attributed(*signalled, *signalled->signal);
  }
  if (ranks.size() == 1) return failed->failure;

  const auto quiet = names_where(ranks, [](const RankState& rank) { return !rank.failure; });
  if (!quiet.empty() && signalled == ranks.end() && failed->failure_age < kRollCall) return std::nullopt;
  Ending ending = attributed(*failed, *failed->failure);
  // NCCL cannot say whom it waited for. When most ranks give up together, it was one of those that did not.
  if (!quiet.empty() && 2 * quiet.size() < ranks.size()) {
    ending.reason += fmt::format("; alive but not answering: {}", fmt::join(quiet, " and "));
  }
  return ending;
}

}  // namespace dspark
