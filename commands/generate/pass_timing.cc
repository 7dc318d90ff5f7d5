#include "commands/generate/pass_timing.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <vector>

#include "base/progress.h"
#include "commands/generate/speculation.h"

namespace dspark {
namespace {

/// A batch's shapes are timed in turn, so that one stall cannot spoil all the times of a shape.
constexpr int kSweeps = 2;
constexpr double kUnknown = std::numeric_limits<double>::infinity();

class PassTimer {
 public:
  PassTimer(Target& target, Drafter& drafter, int context) : target_(target), speculation_(&drafter, target) {
    const int64_t share = target.engine().cache_tokens() / setup_.runtime.max_batch / kPageSize * kPageSize;
    const int64_t room = std::min({share, setup_.runtime.least_cache_tokens, int64_t{drafter.info().max_positions}});
    context_ = static_cast<int>(std::clamp<int64_t>(room - 2 * (1 + setup_.drafts), 0, context));
  }

  CostTable run() {
    const std::vector<PassShape> shapes = target_.spec().pass_shapes();
    int64_t rows = 0;
    for (const PassShape shape : shapes) rows += kSweeps * shape.rows;
    Progress progress("timing passes for the schedule", rows);
    CostTable costs;
    for (const int batch : size_buckets(setup_.runtime.max_batch)) {
      if (!grow_to(batch)) break;
      const size_t first = costs.size();
      for (const PassShape shape : shapes) {
        if (shape.requests == batch) costs.push_back({batch, shape.rows, kUnknown, kUnknown});
      }
      for (int sweep = 0; sweep < kSweeps; ++sweep) {
        for (PassCost& cost : std::span(costs).subspan(first)) {
          time(cost);
          progress.advance(cost.rows);
        }
      }
    }
    for (const int request : requests_) target_.close(request);
    return costs;
  }

 private:
  /// Returns whether there was room for any more.
  bool grow_to(int batch) {
    const size_t had = requests_.size();
    while (std::ssize(requests_) < batch) {
      const int tokens = context_ + 1 + setup_.drafts;
      const std::optional<int> request = target_.open(tokens, requests_.size());
      if (!request) break;
      std::ignore = speculation_.open(*request, {setup_.decoding.temperature, requests_.size(), tokens});
      target_.pin(*request, context_);
      // The tokens differ, as in a text, or all would choose the same experts.
      const auto token = [&](int i) { return random_bits(*request, i) % target_.spec().config.vocabulary; };
      Draft draft;
      for (int k = 1; k <= setup_.drafts; ++k) draft.tokens.push_back(static_cast<int32_t>(token(k)));
      target_.feed(*request, static_cast<int32_t>(token(0)), draft);
      requests_.push_back(*request);
      blocks_.push_back({*request, setup_.drafts});
    }
    return requests_.size() > had;
  }

  /// Lowers the cost to the least time seen. As in a run, the second pass is queued while the first runs.
  void time(PassCost& cost) {
    const bool drafts = cost.rows > cost.batch;
    const Target::Drafting drafting = speculation_.drafting(requests_, drafts);
    const Admission admission{drafts ? cost.rows - static_cast<int>(requests_.size()) : 0};
    target_.verify(blocks_, drafting, admission);
    target_.verify(blocks_, drafting, admission);
    const PassReport first = target_.read();
    const PassReport second = target_.read();
    const Seconds draft =
        speculation_.crosses_host() ? time_on_host(second, drafts) : std::min(first.drafter_time, second.drafter_time);
    cost.verify_ms = std::min(cost.verify_ms, 1e3 * std::min(first.target_time, second.target_time).count());
    cost.draft_ms = std::min(cost.draft_ms, 1e3 * draft.count());
  }

  /// Such a drafter's context cannot be pinned, so each request starts anew.
  Seconds time_on_host(const PassReport& report, bool drafts) {
    std::vector<int32_t> anchors;
    for (size_t i = 0; i < requests_.size(); ++i) {
      speculation_.close(requests_[i]);
      std::ignore = speculation_.open(requests_[i], {setup_.decoding.temperature, i, 1 + setup_.drafts});
      anchors.push_back(report.replies[i].next);
    }
    speculation_.take_time();
    for (size_t i = 0; i < requests_.size(); ++i) speculation_.extend(requests_[i], report.replies[i].taps, 0);
    if (drafts) speculation_.propose(requests_, anchors);
    return speculation_.take_time();
  }

  Target& target_;
  const TargetSetup& setup_ = target_.spec().setup;
  Speculation speculation_;
  int context_ = 0;
  std::vector<int> requests_;
  std::vector<Target::Block> blocks_;
};

}  // namespace

CostTable time_passes(Target& target, Drafter& drafter, int context) {
  return PassTimer(target, drafter, context).run();
}

}  // namespace dspark
