#pragma once

#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "dspark/connect.h"
#include "runtime/service/channel.h"

namespace dspark {

/// A client's end of the protocol. A thread keeps it from idling. Once it has thrown a RunError, it throws the same
/// again.
class Connection {
 public:
  Connection(const Address& server, const ConnectOptions& options);

  const Welcome& welcome() const { return welcome_; }

  /// Whether it is still open, as far as is known without asking.
  bool is_alive();
  /// The bytes of an array that one more operation could carry.
  int64_t room() const;
  /// Copies an operation into the next step. A step that has no room for it is sent first.
  void add(const Operation& operation);
  /// Sends the step. Returns the results of all that was added since the last call, but for taps and keys: those are
  /// checked before they are added, and must not fail.
  std::vector<Result> finish();

 private:
  int64_t free_bytes() const;
  void keep_alive(const std::stop_token& stop);
  void send_step();
  void check_result(Operation::Kind kind, const Result& result) const;
  void note_failure(const std::exception& cause);
  [[noreturn]] void give_up(const std::exception& cause);

  std::string name_;
  Seconds timeout_;
  TlsContext tls_;
  Network network_;
  Channel channel_;
  Welcome welcome_;
  std::vector<Operation::Kind> step_;
  std::vector<Result> results_;
  std::string failure_;
  Stopwatch since_step_;
  mutable std::mutex mutex_;
  std::jthread keeper_;
};

}  // namespace dspark
