#pragma once

#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "dspark/drafter.h"
#include "runtime/drafter/local_drafter.h"
#include "runtime/target/target.h"

namespace dspark {

/// From a drafter that has failed without harm to this job, as a remote one can. Every rank must get it from the same
/// call. Decoding then goes on without drafts.
class DrafterLost : public RunError {
 public:
  using RunError::RunError;
};

/// The drafter's side of the target's requests, under the target's ids. It takes every call alike when there is no
/// drafter, or no longer one. A request that outgrows the drafter's positions goes on without drafts.
class Speculation {
 public:
  Speculation(Drafter* drafter, const Target& target);

  /// Whether the drafter shares the target's stream, and so takes its passes as steps. If not, they cross the host.
  bool takes_steps() const { return local_ != nullptr; }
  bool crosses_host() const { return drafter_ != nullptr && !takes_steps(); }
  bool drafts_for(int request) const { return requests_.contains(request); }

  /// Returns false if the request should wait for the others to make room. With no others, it goes without drafts.
  [[nodiscard]] bool open(int request, RequestOptions options);
  /// What follows a pass of these requests on the device, if anything does. Unless it `drafts`, it only stores their
  /// context.
  Target::Drafting drafting(std::span<const int> requests, bool drafts) const;
  /// Leaves the reply's draft as the drafter would have proposed it.
  void settle(int request, TargetReply& reply);

  /// `length` is that of the context with these taps.
  void extend(int request, const Taps& taps, int length);
  /// A draft for each request, which is empty if there is none to be had.
  std::vector<Draft> propose(std::span<const int> requests, std::span<const int32_t> anchors);
  void close(int request) { requests_.erase(request); }

  /// What the drafter has taken since the last call.
  Seconds take_time() { return std::exchange(time_, {}); }
  /// Empty unless the drafter was lost.
  const std::string& failure() const { return failure_; }

 private:
  template <class Call>
  void attempt(const Call& call);
  void outgrow(int request);

  Drafter* drafter_;
  LocalDrafter* local_;
  std::map<int, Request> requests_;
  Seconds time_{};
  std::string failure_;
};

/// How many of a draft's tokens to verify: those before the first whose confidence is below `threshold`. That does not
/// depend on the token that is cut, so sampling stays exact.
int confident_length(const Draft& draft, float threshold);

}  // namespace dspark
