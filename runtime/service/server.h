#pragma once

#include <list>
#include <mutex>
#include <optional>

#include "runtime/service/listener.h"
#include "runtime/service/serve_options.h"
#include "runtime/service/session.h"

namespace dspark {

/// Lends one drafter to many clients.
class Server {
 public:
  /// Takes the address, so that a bad one is refused before the weights load. Clients wait until `run`.
  Server(const ServeOptions& options, Seconds timeout);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() { shut_down(); }

  /// With the port that was chosen, if it was 0.
  const Address& address() const { return address_; }

  ServiceMetrics& metrics() { return metrics_; }

  /// Serves, with the drafter and `between_rounds` on this thread. Call it once. After `drain`, it takes no new client
  /// or request, and returns when the open ones have ended or `serve.drain_timeout_s` has passed.
  void run(Drafter& drafter, const std::stop_token& drain, const std::function<void()>& between_rounds = [] {});

  /// From any thread, even if the drafter is stuck. Returns when every client has been told.
  void shut_down();

 private:
  void accept_loop(const std::stop_token& closing);
  void forget_ended_sessions();
  void admit(const Listener::Request& connection);

  int max_clients_;
  Seconds drain_timeout_;
  TlsContext tls_;
  ServiceMetrics metrics_;
  std::stop_source draining_;
  std::stop_source stopping_;
  SessionConfig session_config_;
  Address address_;
  Network network_;
  Listener listener_;
  std::optional<BatchScheduler> scheduler_;
  std::mutex mutex_;
  std::list<Session> sessions_;
};

}  // namespace dspark
