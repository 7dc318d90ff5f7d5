#include "commands/generate/pass_timing.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "commands/generate/speculation.h"

namespace dspark {
namespace {

class PassTimer {
 public:
  PassTimer(Target& target, Drafter& drafter, int context) : target_(target), speculation_(&drafter, target) {
    const int64_t share = target.engine().cache_tokens() / setup_.runtime.max_batch / kPageSize * kPageSize;
    const int64_t room = std::min({share, setup_.runtime.least_cache_tokens, int64_t{drafter.info().max_positions}});
    context_ = static_cast<int>(std::clamp<int64_t>(room - 2 * (1 + setup_.drafts), 0, context));
  }

  CostTable run() {
    CostTable costs;
    for (const PassShape shape : target_.spec().pass_shapes()) {
      if (shape.rows == shape.requests && !grow_to(shape.requests)) break;
      costs.push_back(time(shape));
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

  /// The least of a few times. As in a run, a pass waits in the queue while the one before it is read.
  PassCost time(PassShape shape) {
    constexpr int kTimedPasses = 2;
    const bool drafts = shape.rows > shape.requests;
    const Target::Drafting drafting = speculation_.drafting(requests_, drafts);
    const Admission admission{drafts ? shape.rows - static_cast<int>(requests_.size()) : 0};
    Seconds verify = Seconds::max();
    Seconds draft = Seconds::max();
    target_.verify(blocks_, drafting, admission);
    for (int pass = 0; pass <= kTimedPasses; ++pass) {
      if (pass < kTimedPasses) target_.verify(blocks_, drafting, admission);
      const PassReport report = target_.read();
      verify = std::min(verify, report.target_time);
      draft = std::min(draft, report.drafter_time);
      if (pass == kTimedPasses && speculation_.crosses_host()) draft = time_on_host(report, drafts);
    }
    return {shape.requests, shape.rows, 1e3 * verify.count(), 1e3 * draft.count()};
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
