#pragma once

#include <cstring>

#include "runtime/service/channel.h"
#include "runtime/service/secret.h"

namespace dspark::test {

/// A client that sends whatever bytes it is given, once it has proved the default key.
class RawClient {
 public:
  explicit RawClient(const Address& server) : network_(server), stream_(tls_, Worker(network_), server) {
    if (stream_.handshake({kPatience})) receive();
  }

  /// A head that says what it likes, then `body`.
  void send(const Head& head, std::span<const std::byte> body = {}) {
    sent_.resize(sizeof head);
    std::memcpy(sent_.data(), &head, sizeof head);
    sent_.insert(sent_.end(), body.begin(), body.end());
    if (!stream_.send(sent_, {kPatience})) stream_.plain().close();
  }

  std::vector<Result> ask(const std::vector<Operation>& operations) {
    std::vector<std::byte> body;
    for (const Operation& operation : operations) encode(operation, body);
    send({.kind = Head::Kind::kStep, .body_bytes = body.size()}, body);
    receive();
    return parse_results(body_, kMaxOperations);
  }

  /// The next message's reason, which is empty unless the server ends the connection with it.
  std::string receive() {
    if (!read(std::as_writable_bytes(std::span(&head_, 1)))) return "closed without a reason";
    body_.resize(head_.body_bytes);
    return body_.empty() || read(body_) ? head_.reason.data() : "cut off";
  }

 private:
  static constexpr Seconds kPatience{120};

  bool read(std::span<std::byte> bytes) { return stream_.receive(bytes, {kPatience}); }

  std::vector<std::byte> sent_;
  Head head_;
  std::vector<std::byte> body_;
  TlsContext tls_{read_secret({})};
  Network network_;
  TlsStream stream_;
};

}  // namespace dspark::test
