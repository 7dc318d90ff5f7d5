#include "commands/generate/pass_timing.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <tuple>
#include <vector>

#include "base/progress.h"
#include "commands/generate/speculation.h"

namespace dspark {
namespace {

/// A batch's shapes are timed in turn, so that one stall cannot spoil all the times of a shape.
constexpr int kSweeps = 2;

struct Times {
  std::vector<Seconds> verify;
  std::vector<Seconds> draft;
};

/// The lower median.
double typical_ms(std::vector<Seconds>& times) {
  std::ranges::sort(times);
  return 1e3 * times[(times.size() - 1) / 2].count();
}

class PassTimer {
 public:
  PassTimer(Target& target, Drafter& drafter, Range contexts) : target_(target), speculation_(&drafter, target) {
    const int64_t share = target.engine().cache_tokens() / setup_.runtime.max_batch / kPageSize * kPageSize;
    const int64_t room = std::min({share, setup_.runtime.least_cache_tokens, int64_t{drafter.info().max_positions}});
    contexts_ = intersection({0, static_cast<int>(std::max<int64_t>(room - 2 * (1 + setup_.drafts), 0))}, contexts);
  }

  CostTable run() {
    const std::vector<PassShape> shapes = target_.spec().pass_shapes();
    int64_t rows = 0;
    for (const PassShape shape : shapes) rows += kSweeps * shape.rows;
    Progress progress("timing passes for the schedule", rows);
    CostTable costs;
    for (const int batch : size_buckets(setup_.runtime.max_batch)) {
      if (!grow_to(batch)) break;
      std::map<int, Times> by_rows;
      for (int sweep = 0; sweep < kSweeps; ++sweep) {
        for (const PassShape shape : shapes) {
          if (shape.requests != batch) continue;
          time(shape, by_rows[shape.rows]);
          progress.advance(shape.rows);
        }
      }
      for (auto& [pass_rows, times] : by_rows)
        costs.push_back({batch, pass_rows, typical_ms(times.verify), typical_ms(times.draft)});
    }
    for (const int request : requests_) target_.close(request);
    return costs;
  }

 private:
  /// Attention's cost rises by whole pages, so one mean context would misjudge it. Steps of the golden ratio, from the
  /// middle, spread a batch of any size evenly.
  int context_of(size_t request) const {
    const double share = std::fmod(0.5 + std::numbers::phi * static_cast<double>(request), 1);
    return contexts_.begin + static_cast<int>(share * contexts_.size());
  }

  /// Returns whether there was room for any more.
  bool grow_to(int batch) {
    const size_t had = requests_.size();
    while (std::ssize(requests_) < batch) {
      const int context = context_of(requests_.size());
      const int tokens = context + 1 + setup_.drafts;
      const std::optional<int> request = target_.open(tokens, requests_.size());
      if (!request) break;
      std::ignore = speculation_.open(*request, {setup_.decoding.temperature, requests_.size(), tokens});
      target_.pin(*request, context);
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

  /// As in a run, the second pass is queued while the first runs.
  void time(PassShape shape, Times& times) {
    const bool drafts = shape.rows > shape.requests;
    const Target::Drafting drafting = speculation_.drafting(requests_, drafts);
    const Admission admission{drafts ? shape.rows - static_cast<int>(requests_.size()) : 0};
    target_.verify(blocks_, drafting, admission);
    target_.verify(blocks_, drafting, admission);
    for (const bool is_last : {false, true}) {
      const PassReport report = target_.read();
      times.verify.push_back(report.target_time);
      if (speculation_.takes_steps()) {
        times.draft.push_back(report.drafter_time);
      } else if (is_last) {
        times.draft.push_back(time_on_host(report, drafts));
      }
    }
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
  Range contexts_;
  std::vector<int> requests_;
  std::vector<Target::Block> blocks_;
};

}  // namespace

CostTable time_passes(Target& target, Drafter& drafter, Range contexts) {
  return PassTimer(target, drafter, contexts).run();
}

}  // namespace dspark
