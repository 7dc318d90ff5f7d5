#include "commands/schedule/simulation.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <functional>

#include "commands/schedule/scheduler.h"

namespace dspark {
namespace {

constexpr float kFullConfidence = 255;
/// With fewer requests than so many batches, most of the time would go to the last few.
constexpr int64_t kLeastBatches = 4;

/// A capture that is being decoded.
struct ActiveRequest {
  /// Its rounds from the anchor on.
  std::span<const uint8_t> rounds;
  int tokens_made = 0;
  int verified = 0;

  int accepted() const { return std::min<int>(rounds[0], verified); }
};

/// Sets each request's `verified`, and returns the time of the pass.
using Policy = std::function<double(std::span<ActiveRequest>, bool drains)>;

double tokens_per_second(const Traces& traces, int batch, int drafts, int prefill_rows, const Policy& policy) {
  const size_t round_bytes = 1 + drafts;
  std::vector<ActiveRequest> active;
  auto next = traces.begin();
  size_t bytes = 0;
  double ms = 0;
  int64_t unread = 0;
  // The rows of the next prompt that have been taken in.
  int prefilled = 0;
  for (int64_t waiting = std::max<int64_t>(std::ssize(traces), kLeastBatches * batch);
       waiting > 0 || !active.empty();) {
    for (int room = prefill_rows; waiting > 0 && std::ssize(active) + unread < batch; --waiting) {
      if (next == traces.end()) next = traces.begin();
      const int rows = std::min(room, next->second.prompt_tokens - prefilled);
      room -= rows;
      prefilled += rows;
      if (prefilled < next->second.prompt_tokens) break;
      prefilled = 0;
      bytes += active.emplace_back(ActiveRequest{(next++)->second.rounds}).rounds.size();
    }
    if (active.empty()) continue;
    ms += policy(active, waiting + unread + std::ssize(active) <= batch);
    for (ActiveRequest& request : active) {
      request.tokens_made += 1 + request.accepted();
      request.rounds = request.rounds.subspan(std::min((1 + request.accepted()) * round_bytes, request.rounds.size()));
    }
    const int64_t requests = std::ssize(active);
    std::erase_if(active, [](const ActiveRequest& request) { return request.rounds.empty(); });
    // The next pass is queued before the host learns that they have ended, so their places stay empty in it.
    const int64_t ended = requests - std::ssize(active);
    unread = is_worth_waiting_for(ended, requests) ? 0 : ended;
  }
  return 1e3 * static_cast<double>(bytes) / static_cast<double>(round_bytes) / ms;
}

/// What `generate` does with its Scheduler and AdmitDrafts.
class ScheduledPolicy {
 public:
  ScheduledPolicy(const CostTable& costs, int drafts, bool has_confidence)
      : costs_(costs), drafts_(drafts), scheduler_(costs, drafts, has_confidence) {}

  double operator()(std::span<ActiveRequest> active, bool drains) {
    const auto requests = static_cast<int>(active.size());
    const Scheduler::Plan plan = scheduler_.plan(requests, drains);
    std::vector<float> confidence(requests * drafts_);
    std::vector<Candidate> priorities;
    for (int r = 0; r < requests; ++r) {
      active[r].verified = 0;
      float worth = 1;
      for (int k = 0; k < drafts_ && has_drafted_; ++k) {
        confidence[r * drafts_ + k] = static_cast<float>(active[r].rounds[1 + k]) / kFullConfidence;
        worth *= plan.admission.calibration.chance(k, confidence[r * drafts_ + k]);
        priorities.push_back(make_candidate(worth, k * requests + r));
      }
    }
    const int admitted = std::min(plan.admission.drafts, static_cast<int>(priorities.size()));
    std::ranges::nth_element(priorities, priorities.begin() + admitted, std::greater());
    for (const Candidate priority : std::span(priorities).first(admitted))
      ++active[token_of(priority) % requests].verified;

    std::vector<Scheduler::Round> rounds;
    for (int r = 0; r < requests && has_drafted_; ++r) {
      // A run cannot know where a text will stop, so the one with the fewest tokens has the most left.
      rounds.push_back({std::span(confidence).subspan(r * drafts_, drafts_), active[r].verified, active[r].accepted(),
                        -active[r].tokens_made});
    }
    scheduler_.observe(rounds);
    has_drafted_ = plan.drafts;
    return cost_of(costs_, requests, admitted).verify_ms +
           cost_of(costs_, requests, plan.drafts ? plan.admission.drafts : 0).draft_ms;
  }

 private:
  const CostTable& costs_;
  int drafts_;
  Scheduler scheduler_;
  /// The last plan holds for prompts too, so a request that joins has drafts only if the others do.
  bool has_drafted_ = true;
};

}  // namespace

void add_round(Trace& trace, std::span<const float> confidence, int accepted, int drafts) {
  trace.push_back(static_cast<uint8_t>(accepted));
  for (int k = 0; k < drafts; ++k) {
    trace.push_back(static_cast<uint8_t>(std::lround(kFullConfidence * (confidence.empty() ? 1 : confidence[k]))));
  }
}

ResultJson simulate(const Traces& traces, const CostTable& costs, int drafts, bool has_confidence, int prefill_rows) {
  const Policy plain = [&](std::span<ActiveRequest> active, bool /*drains*/) {
    return cost_of(costs, static_cast<int>(active.size()), 0).verify_ms;
  };
  const Policy all = [&](std::span<ActiveRequest> active, bool /*drains*/) {
    const auto requests = static_cast<int>(active.size());
    for (ActiveRequest& request : active) request.verified = drafts;
    return cost_of(costs, requests, requests * drafts).ms();
  };
  ResultJson json = ResultJson::array();
  for (const PassCost& cost : costs) {
    if (traces.empty() || cost.rows != cost.batch) continue;
    const auto rate = [&](const Policy& policy) {
      return tokens_per_second(traces, cost.batch, drafts, prefill_rows, policy);
    };
    json.push_back({{"batch", cost.batch},
                    {"plain", rate(plain)},
                    {"all", rate(all)},
                    {"confidence", rate(ScheduledPolicy(costs, drafts, has_confidence))}});
  }
  return json;
}

}  // namespace dspark
