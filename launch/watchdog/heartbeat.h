#pragma once

#include <map>
#include <string>
#include <vector>

#include "collectives/communicator.h"
#include "launch/watchdog/socket.h"
#include "launch/watchdog/status_message.h"

namespace dspark {

/// One end of a connection between the watchdogs of rank 0 and another rank. It is plain TCP, because MPI moves
/// nothing while the main thread is stuck, and because the kernel closes it the moment a process dies.
class Heartbeat {
 public:
  Heartbeat(std::string peer, Socket socket) : peer_(std::move(peer)), socket_(std::move(socket)) {}

  /// Such as "rank 5 (node-b)".
  const std::string& peer() const { return peer_; }

  void tell(StatusKind kind, const Ending& ending);
  /// Sends a heartbeat and takes in what has arrived. If nothing has, the silence grows by `elapsed`.
  void beat(Seconds elapsed);

  Seconds silence() const { return silence_; }
  /// Not even the peer's host answers.
  bool cut() const { return !closed_ && socket_.since_last_acknowledgement() > Seconds{1}; }
  bool closed() const { return closed_; }
  /// The peer's first status message of this kind, or null.
  const Ending* heard(StatusKind kind) const;

 private:
  std::string peer_;
  Socket socket_;
  std::string outgoing_;
  std::string incoming_;
  std::map<StatusKind, Ending> heard_;
  Seconds silence_{};
  bool closed_ = false;
};

/// A rank's heartbeats: on rank 0, one to every other rank, in order; on the others, one to rank 0.
struct Heartbeats {
  int rank = 0;
  /// This rank, as its peers name it.
  std::string self;
  std::vector<Heartbeat> peers;
};

/// Called by every rank. Throws a RunError, naming the rank, if one has not connected within `limit`.
Heartbeats connect_heartbeats(Communicator& world, Seconds limit);

}  // namespace dspark
