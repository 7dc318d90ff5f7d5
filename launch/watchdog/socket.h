#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"

namespace dspark {

/// A TCP socket over IPv4. Only the calls that take a time limit ever wait.
class Socket {
 public:
  /// Listens on a free port of `address`.
  static Socket listen(const std::string& address);
  static std::optional<Socket> connect(const std::string& address, uint16_t port, Seconds limit);

  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket();

  uint16_t port() const;
  std::optional<Socket> accept(Seconds limit) const;

  /// Sends as much as the kernel takes now, and says how much that was.
  size_t send(std::string_view bytes) const;
  /// Appends some of what has arrived, waiting up to `limit` for it. False once the other end has gone.
  bool receive(std::string& bytes, Seconds limit = {}) const;
  /// The kernel of the other end acknowledges bytes even while their reader is stopped.
  Seconds since_last_acknowledgement() const;

 private:
  explicit Socket(int descriptor);
  bool wait_for(short events, Seconds limit) const;

  int descriptor_;
};

/// The IPv4 addresses of this host's running interfaces, loopback aside.
std::vector<std::string> host_addresses();

}  // namespace dspark
