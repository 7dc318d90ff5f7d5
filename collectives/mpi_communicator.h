#pragma once

#include <mpi.h>

#include <string>
#include <vector>

#include "base/clock.h"
#include "collectives/communicator.h"

namespace dspark {

/// Messages over MPI. Each is a polled transfer between two ranks, so a wait can end, and can say whom it was for.
/// After a RunError the ranks are out of step, and every further call throws.
class MpiCommunicator final : public Communicator {
 public:
  /// Called by every rank of `comm`, whose own traffic stays apart from this object's. MPI must outlive the object.
  MpiCommunicator(MPI_Comm comm, Seconds timeout);
  ~MpiCommunicator() override;

  void set_timeout(Seconds timeout) { timeout_ = timeout; }

  /// Such as "Open MPI v4.1.4 over UCX".
  std::string description() const override;
  void broadcast(std::span<std::byte> bytes, Patience patience) override;
  void exchange(std::span<const std::span<const std::byte>> to, std::span<const std::span<std::byte>> from,
                Patience patience) override;

 private:
  struct Transfer {
    MPI_Request request = MPI_REQUEST_NULL;
    int peer = 0;
    bool incoming = false;
    int bytes = 0;
  };

  void send(int peer, std::span<const std::byte> bytes);
  void receive(int peer, std::span<std::byte> bytes);
  void finish_transfers(Patience patience);
  bool is_finished(Transfer& transfer);
  void check(int code, int peer);
  [[noreturn]] void abandon(const std::string& reason);
  std::string name(int peer) const;

  MPI_Comm comm_ = MPI_COMM_NULL;
  Seconds timeout_;
  std::vector<std::string> hosts_;
  std::vector<Transfer> transfers_;
  std::string failure_;
};

}  // namespace dspark
