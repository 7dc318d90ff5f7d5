#pragma once

#include <functional>
#include <map>
#include <utility>

#include "dspark/drafter.h"

namespace dspark::test {

/// A drafter with no model: a function writes its drafts. It tells requests apart by the order in which they open.
class ScriptedDrafter final : public Drafter {
 public:
  struct Round {
    RequestId request = 0;
    /// The rows of taps that it was given, which is the anchor's position.
    int context = 0;
    int32_t anchor = 0;
  };
  using Script = std::function<Draft(const Round&)>;

  explicit ScriptedDrafter(Script script) : script_(std::move(script)) {}

  size_t open_requests() const { return contexts_.size(); }

  const DrafterInfo& info() const override { return info_; }
  bool can_reserve(int /*tokens*/) const override { return contexts_.size() < most_requests; }
  RequestId open_request(const RequestOptions& /*options*/) override {
    return contexts_.emplace(next_++, 0).first->first;
  }
  int reserve_request(RequestId /*request*/, int tokens) override { return tokens; }
  void extend_request(RequestId request, const Taps& taps) override { contexts_.at(request) += taps.rows; }
  void close_request(RequestId request) noexcept override { contexts_.erase(request); }

  size_t most_requests = 1024;

 private:
  std::vector<Draft> run_round(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                               std::span<const Embeddings> /*embeddings*/) override {
    std::vector<Draft> drafts(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
      drafts[i] = script_({requests[i], contexts_.at(requests[i]), anchors[i]});
    }
    return drafts;
  }

  Script script_;
  DrafterInfo info_{.vocabulary = 1 << 20, .max_batch = 1024, .max_positions = 1 << 20};
  std::map<RequestId, int> contexts_;
  RequestId next_ = 0;
};

}  // namespace dspark::test
