#include "commands/generate/speculation.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "runtime/drafter/request_table.h"
#include "runtime/engine/errors.h"

namespace dspark {

Speculation::Speculation(Drafter* drafter, const Target& target)
    : drafter_(drafter), local_(dynamic_cast<LocalDrafter*>(drafter)) {
  if (local_ != nullptr && &local_->engine().rank() != &target.engine().rank()) local_ = nullptr;
}

template <class Call>
void Speculation::attempt(const Call& call) {
  if (drafter_ == nullptr) return;
  const Stopwatch stopwatch;
  try {
    call();
  } catch (const DrafterLost& error) {
    failure_ = error.what();
    spdlog::warn("{}; going on without drafts", failure_);
    requests_.clear();
    drafter_ = nullptr;
  }
  time_ += stopwatch.elapsed();
}

bool Speculation::open(int request, RequestOptions options) {
  bool waits = false;
  attempt([&] {
    options.reserve_tokens = std::min(options.reserve_tokens, drafter_->info().max_positions - 1);
    try {
      if (drafter_->can_reserve(options.reserve_tokens)) requests_.emplace(request, drafter_->open(options));
    } catch (const CacheFull&) {  // NOLINT(bugprone-empty-catch): a server gave the room to another of its clients
    }
    if (requests_.empty()) spdlog::warn("the drafter's cache is full, so a request goes without drafts");
    waits = !requests_.empty() && !requests_.contains(request);
  });
  return !waits;
}

Target::Drafting Speculation::drafting(std::span<const int> requests, bool drafts) const {
  if (!takes_steps()) return {};
  std::vector<RequestId> ids(requests.size());
  std::ranges::transform(requests, ids.begin(),
                         [&](int request) { return drafts_for(request) ? requests_.at(request).id() : kNoRequest; });
  const auto step = [local = local_, ids = std::move(ids)](DeviceStep passed) {
    local->complete(passed, ids);
    local->engine().run(passed);
  };
  return {step, !drafts};
}

void Speculation::settle(int request, TargetReply& reply) {
  if (!local_->info().has_confidence) reply.draft.confidence.clear();
  if (reply.status == StepStatus::kNoRoom && drafts_for(request)) outgrow(request);
}

void Speculation::outgrow(int request) {
  spdlog::warn("a request has outgrown the drafter's max_position_embeddings of {}, and goes on without drafts",
               drafter_->info().max_positions);
  close(request);
}

void Speculation::extend(int request, const Taps& taps, int length) {
  if (!drafts_for(request)) return;
  if (length >= drafter_->info().max_positions) {
    outgrow(request);
    return;
  }
  attempt([&] { requests_.at(request).extend(taps); });
}

std::vector<Draft> Speculation::propose(std::span<const int> requests, std::span<const int32_t> anchors) {
  std::vector<size_t> places;
  std::vector<const Request*> drafted;
  std::vector<int32_t> drafted_anchors;
  for (size_t i = 0; i < requests.size(); ++i) {
    if (!requests_.contains(requests[i])) continue;
    places.push_back(i);
    drafted.push_back(&requests_.at(requests[i]));
    drafted_anchors.push_back(anchors[i]);
  }
  std::vector<Draft> drafts(requests.size());
  if (places.empty()) return drafts;
  attempt([&] {
    std::vector<Draft> proposed = drafter_->propose(drafted, drafted_anchors, {}, Probabilities::kSparse);
    for (size_t i = 0; i < places.size(); ++i) drafts[places[i]] = std::move(proposed[i]);
  });
  return drafts;
}

int confident_length(const Draft& draft, float threshold) {
  if (draft.confidence.empty()) return static_cast<int>(draft.tokens.size());
  const auto doubtful = std::ranges::find_if(draft.confidence, [&](float chance) { return chance < threshold; });
  return static_cast<int>(doubtful - draft.confidence.begin());
}

}  // namespace dspark
