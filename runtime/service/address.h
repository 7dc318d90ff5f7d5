#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>

namespace dspark {

/// An address as it is written, before any name is resolved.
struct HostAndPort {
  /// Takes "host:port" or "[IPv6]:port".
  static HostAndPort parse(const std::string& text);

  std::string host;
  uint16_t port = 0;
};

/// An IP address and a port.
struct Address {
  /// Resolves a HostAndPort. A name with addresses of both kinds gives its first IPv4 one.
  static Address parse(const std::string& text);

  const sockaddr* data() const { return reinterpret_cast<const sockaddr*>(&storage); }
  socklen_t size() const;
  bool is_loopback() const;
  /// Whether it is 0.0.0.0 or [::], which stand for all of the host's.
  bool is_any() const { return text().starts_with("0.0.0.0:") || text().starts_with("[::]:"); }
  std::string text() const;

  sockaddr_storage storage{};
};

}  // namespace dspark
