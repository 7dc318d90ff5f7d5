#pragma once

#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "dspark/drafter.h"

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
  explicit Speculation(Drafter* drafter) : drafter_(drafter) {}

  /// Returns false if the request should wait for the others to make room. With no others, it goes without drafts.
  [[nodiscard]] bool open(int request, RequestOptions options);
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

  Drafter* drafter_;
  std::map<int, Request> requests_;
  Seconds time_{};
  std::string failure_;
};

/// How many of a draft's tokens to verify: those before the first whose confidence is below `threshold`. That does not
/// depend on the token that is cut, so sampling stays exact.
int confident_length(const Draft& draft, float threshold);

}  // namespace dspark
