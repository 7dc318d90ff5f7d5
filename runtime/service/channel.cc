#include "runtime/service/channel.h"

#include <cstring>
#include <tuple>

#include "base/error.h"

namespace dspark {

void Channel::handshake(const Deadline& deadline) {
  if (stream_.handshake(deadline)) return;
  // Only here do these say why: UCX can give the same when a server dies later.
  switch (stream_.plain().status()) {
    case UCS_ERR_REJECTED:
      fail("the server is full or is shutting down; try later, or raise serve.max_clients");
    case UCS_ERR_NOT_CONNECTED:
    case UCS_ERR_UNREACHABLE:
      fail("nothing listens there, or it cannot be reached");
    default:
      give_up(deadline);
  }
}

// A peer that has left may have said why, which sending would lose. One that does not wait for its answers would have
// UCX hold ever more of its bytes.
void Channel::expect_silence() {
  if (!hears({})) return;
  header_.check(header_.kind, INT64_MAX);
  refuse("a message came before the answer to the last one");
}

void Channel::send(Header::Kind kind, const Deadline& deadline) {
  const Header header{.kind = kind, .body_bytes = static_cast<uint64_t>(body_bytes())};
  std::memcpy(outgoing_.data(), &header, sizeof header);
  expect_silence();
  if (!stream_.send(outgoing_, deadline)) {
    expect_silence();
    give_up(deadline);
  }
  outgoing_.resize(sizeof(Header));
}

bool Channel::hears(const Deadline& deadline) {
  if (stream_.receive(rest_of_header_, deadline)) return true;
  if (stream_.plain().status() != UCS_OK || deadline.stop.stop_requested()) give_up(deadline);
  return false;
}

std::span<const std::byte> Channel::receive(Header::Kind kind, int64_t max_bytes, const Deadline& deadline) {
  if (!hears(deadline)) give_up(deadline);
  header_.check(kind, max_bytes);
  if (body_.size() < header_.body_bytes) body_ = std::vector<std::byte>(header_.body_bytes);
  const std::span body = std::span(body_).first(header_.body_bytes);
  if (std::span rest = body; !stream_.receive(rest, deadline)) give_up(deadline);
  rest_of_header_ = std::as_writable_bytes(std::span(&header_, 1));
  return body;
}

void Channel::end(Header::Kind kind, std::string_view reason) {
  const Deadline soon{Seconds{1}};
  Header header{.kind = kind};
  reason.copy(header.reason.data(), header.reason.size() - 1);
  std::ignore = stream_.send(std::as_bytes(std::span(&header, 1)), soon);
  // Closing with bytes unread resets the connection, which could overtake the reason, or TLS's alert.
  stream_.plain().linger(soon);
  close();
}

void Channel::give_up(const Deadline& deadline) const {
  if (deadline.stop.stop_requested()) fail("the server is shutting down");
  if (stream_.plain().status() == UCS_OK) fail("nothing came within {:g} s", deadline.limit.count());
  fail("the connection is closed");
}

}  // namespace dspark
