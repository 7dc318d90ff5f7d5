#include "runtime/service/channel.h"

#include <cstring>

#include "base/error.h"

namespace dspark {

void Channel::send(Head::Kind kind, const Deadline& deadline) {
  const Head head{.kind = kind, .body_bytes = static_cast<uint64_t>(body_bytes())};
  std::memcpy(outgoing_.data(), &head, sizeof head);
  // A peer that has left may have said why, which sending would lose. One that does not wait for its answers would
  // have UCX hold ever more of its bytes.
  stream_.catch_up();
  if (stream_.has_received({})) {
    head_.check(head_.kind, INT64_MAX);
    refuse("a message came before the answer to the last one");
  }
  is_sending_ = true;
  if (!stream_.send(outgoing_, deadline)) {
    if (stream_.has_received({})) head_.check(head_.kind, INT64_MAX);
    give_up(deadline);
  }
  is_sending_ = false;
  outgoing_.resize(sizeof(Head));
}

bool Channel::hears(const Deadline& deadline) {
  if (stream_.has_received(deadline)) return true;
  if (stream_.status() != UCS_OK || deadline.stop.stop_requested()) give_up(deadline);
  return false;
}

std::span<const std::byte> Channel::receive(Head::Kind kind, int64_t max_bytes, const Deadline& deadline) {
  if (!hears(deadline)) give_up(deadline);
  head_.check(kind, max_bytes);
  if (body_.size() < head_.body_bytes) body_ = std::vector<std::byte>(head_.body_bytes);
  const std::span body = std::span(body_).first(head_.body_bytes);
  if (!body.empty()) {
    stream_.expect(body);
    if (!stream_.has_received(deadline)) give_up(deadline);
  }
  expect_head();
  return body;
}

void Channel::end(Head::Kind kind, std::string_view reason) {
  const Deadline soon{Seconds{1}};
  Head head{.kind = kind};
  reason.copy(head.reason.data(), head.reason.size() - 1);
  // Closing with bytes unread resets the connection, which could overtake the reason.
  if (!is_sending_ && stream_.send(std::as_bytes(std::span(&head, 1)), soon)) stream_.linger(soon);
  close();
}

void Channel::expect_head() { stream_.expect(std::as_writable_bytes(std::span(&head_, 1))); }

void Channel::give_up(const Deadline& deadline) const {
  if (deadline.stop.stop_requested()) fail("the server is shutting down");
  switch (stream_.status()) {
    case UCS_OK:
      fail("nothing came within {:g} s", deadline.limit.count());
    case UCS_ERR_REJECTED:
      fail("the server is full; try later, or raise serve.max_clients");
    case UCS_ERR_NOT_CONNECTED:
    case UCS_ERR_UNREACHABLE:
      fail("nothing listens there, or it cannot be reached");
    default:
      fail("the connection is closed");
  }
}

}  // namespace dspark
