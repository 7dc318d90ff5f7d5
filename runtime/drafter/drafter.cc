#include "dspark/drafter.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/drafter/request_checks.h"

namespace dspark {

Request Drafter::open(const RequestOptions& options) { return {*this, open_request(options)}; }

std::vector<Draft> Drafter::propose(std::span<const Request* const> requests, std::span<const int32_t> anchors,
                                    std::span<const Embeddings> embeddings) {
  std::vector<RequestId> ids;
  ids.reserve(requests.size());
  for (const Request* request : requests) {
    if (request->drafter_ != this) refuse("request {} of the batch is closed, or another drafter's", ids.size());
    ids.push_back(request->id_);
  }
  return propose_for(ids, anchors, embeddings);
}

std::vector<Draft> Drafter::propose_for(std::span<const RequestId> requests, std::span<const int32_t> anchors,
                                        std::span<const Embeddings> embeddings) {
  const size_t count = requests.size();
  if (anchors.size() != count) refuse("{} requests came with {} anchors", count, anchors.size());
  if (!embeddings.empty() && embeddings.size() != count) {
    refuse("{} requests came with {} blocks of embeddings", count, embeddings.size());
  }
  if (std::cmp_greater(count, info().max_batch)) {
    refuse("a batch of {} requests exceeds runtime.max_batch, {}", count, info().max_batch);
  }
  for (size_t r = 0; r < count; ++r) {
    if (std::ranges::count(requests.first(r), requests[r]) > 0) refuse("request {} is in the batch twice", r);
    check_block(anchors[r], embeddings.empty() ? Embeddings{} : embeddings[r], info());
  }
  return run_round(requests, anchors, embeddings);
}

Request& Request::operator=(Request&& other) noexcept {
  if (this != &other) {
    close();
    drafter_ = std::exchange(other.drafter_, nullptr);
    id_ = other.id_;
  }
  return *this;
}

void Request::extend(const Taps& taps) {
  if (drafter_ == nullptr) refuse("a closed request cannot be extended");
  drafter_->extend_request(id_, taps);
}

void Request::close() noexcept {
  if (drafter_ != nullptr) std::exchange(drafter_, nullptr)->close_request(id_);
}

}  // namespace dspark
