#include "runtime/drafter.h"

#include "base/error.h"

namespace dspark {

Request Drafter::open(const RequestOptions& options) { return {*this, open_request(options)}; }

std::vector<Draft> Drafter::propose(std::span<const Request* const> requests, std::span<const int32_t> anchors) {
  std::vector<RequestId> ids;
  ids.reserve(requests.size());
  for (const Request* request : requests) {
    if (request->drafter_ != this) refuse("request {} of the batch is closed, or another drafter's", ids.size());
    ids.push_back(request->id_);
  }
  return propose_for(ids, anchors);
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
