#include "launch/watchdog/socket.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace dspark {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

sockaddr_in endpoint(const std::string& address, uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {inet_addr(address.c_str())}};
}

}  // namespace

Socket::Socket(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) fail("cannot open a socket: {}", std::strerror(errno));
  const int on = 1;
  setsockopt(descriptor_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

Socket Socket::listen(const std::string& address) {
  Socket listener(socket(AF_INET, SOCK_STREAM | kFlags, 0));
  const sockaddr_in local = endpoint(address, 0);
  if (bind(listener.descriptor_, reinterpret_cast<const sockaddr*>(&local), sizeof(local)) != 0 ||
      ::listen(listener.descriptor_, SOMAXCONN) != 0) {
    fail("cannot listen on {}: {}", address, std::strerror(errno));
  }
  return listener;
}

std::optional<Socket> Socket::connect(const std::string& address, uint16_t port, Seconds limit) {
  Socket client(socket(AF_INET, SOCK_STREAM | kFlags, 0));
  const sockaddr_in remote = endpoint(address, port);
  const int result = ::connect(client.descriptor_, reinterpret_cast<const sockaddr*>(&remote), sizeof(remote));
  if ((result != 0 && errno != EINPROGRESS) || !client.wait_for(POLLOUT, limit)) return std::nullopt;
  int error = 0;
  socklen_t length = sizeof(error);
  getsockopt(client.descriptor_, SOL_SOCKET, SO_ERROR, &error, &length);
  if (error != 0) return std::nullopt;
  return client;
}

uint16_t Socket::port() const {
  sockaddr_in local{};
  socklen_t length = sizeof(local);
  getsockname(descriptor_, reinterpret_cast<sockaddr*>(&local), &length);
  return ntohs(local.sin_port);
}

std::optional<Socket> Socket::accept(Seconds limit) const {
  if (!wait_for(POLLIN, limit)) return std::nullopt;
  return Socket(accept4(descriptor_, nullptr, nullptr, kFlags));
}

size_t Socket::send(std::string_view bytes) const {
  const ssize_t sent = ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  return sent < 0 ? 0 : sent;
}

bool Socket::receive(std::string& bytes, Seconds limit) const {
  if (!wait_for(POLLIN, limit)) return true;
  std::array<char, 16384> buffer;
  const ssize_t count = recv(descriptor_, buffer.data(), buffer.size(), 0);
  if (count <= 0) return count < 0 && errno == EAGAIN;
  bytes.append(buffer.data(), count);
  return true;
}

Seconds Socket::since_last_acknowledgement() const {
  tcp_info info{};
  socklen_t length = sizeof(info);
  getsockopt(descriptor_, IPPROTO_TCP, TCP_INFO, &info, &length);
  return std::chrono::milliseconds(info.tcpi_last_ack_recv);
}

bool Socket::wait_for(short events, Seconds limit) const {
  pollfd request{.fd = descriptor_, .events = events};
  return poll(&request, 1, static_cast<int>(1e3 * limit.count())) > 0;
}

std::vector<std::string> host_addresses() {
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) fail("cannot list the network interfaces: {}", std::strerror(errno));
  std::vector<std::string> addresses;
  for (const ifaddrs* entry = interfaces; entry != nullptr; entry = entry->ifa_next) {
    const bool usable = (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    if (!usable || entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    addresses.emplace_back(inet_ntoa(reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr));
  }
  freeifaddrs(interfaces);
  return addresses;
}

}  // namespace dspark
