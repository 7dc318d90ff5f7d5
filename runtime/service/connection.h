#pragma once

#include <string>
#include <vector>

#include "dspark/connect.h"
#include "runtime/service/channel.h"

namespace dspark {

/// A client's end of the protocol. Once it has thrown a RunError, it throws the same again.
class Connection {
 public:
  Connection(const Address& server, const ConnectOptions& options);

  const Welcome& welcome() const { return welcome_; }

  /// The bytes of an array that one more operation could carry.
  int64_t room() const;
  /// Copies an operation into the next step. A step that has no room for it is sent first.
  void add(const Operation& operation);
  /// Sends the step. Returns the results of all that was added since the last call, but for taps and keys: those are
  /// checked before they are added, and must not fail.
  std::vector<Result> finish();

 private:
  void send_step();
  void check_result(Operation::Kind kind, const Result& result) const;
  [[noreturn]] void give_up(const std::exception& cause);

  std::string name_;
  Seconds timeout_;
  Network network_;
  Channel channel_;
  Welcome welcome_;
  std::vector<Operation::Kind> step_;
  std::vector<Result> results_;
  std::string failure_;
};

}  // namespace dspark
