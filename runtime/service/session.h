#pragma once

#include <atomic>
#include <string>
#include <thread>

#include "runtime/service/batch_scheduler.h"
#include "runtime/service/channel.h"
#include "runtime/service/listener.h"

namespace dspark {

/// What a server holds all its clients to.
struct SessionConfig {
  Welcome welcome;
  const TlsContext& tls;
  ServiceMetrics& metrics;
  /// For a message to cross, once it has begun.
  Seconds timeout;
  /// Ends the clients that have no requests, and ends them all.
  std::stop_token drain;
  std::stop_token stop;
};

/// The thread that talks to one client, so that a slow or broken one holds up no other.
class Session {
 public:
  /// `config` and `scheduler` must outlive it.
  Session(Worker worker, const Listener::Request& connection, const SessionConfig& config, BatchScheduler& scheduler);

  bool has_ended() const { return has_ended_; }

 private:
  void run();
  void greet();
  [[noreturn]] void converse();
  void end(Header::Kind kind, const std::exception& cause);

  std::string name_;
  const SessionConfig& config_;
  Channel channel_;
  BatchScheduler::Client client_;
  bool has_joined_ = false;
  std::atomic<bool> has_ended_ = false;
  std::jthread thread_;
};

}  // namespace dspark
