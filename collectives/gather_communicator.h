#pragma once

#include <functional>
#include <span>
#include <string>

#include "collectives/communicator.h"

namespace dspark {

/// Messages over a caller's own all-gather, whose timeouts are then the caller's too. Everything reaches every rank, so
/// it suits a start, and reductions only on the CPU.
class GatherCommunicator final : public Communicator {
 public:
  using AllGather = std::function<void(std::span<const std::byte> mine, std::span<std::byte> all)>;

  /// Refuses an all-gather that does not put the ranks where they say they are.
  GatherCommunicator(int rank, int size, AllGather all_gather);

  std::string description() const override { return "the caller's all-gather"; }
  void broadcast(std::span<std::byte> bytes, Patience patience) override;
  void exchange(std::span<const std::span<const std::byte>> to, std::span<const std::span<std::byte>> from,
                Patience patience) override;

 private:
  void gather_bytes(std::span<const std::byte> mine, std::span<std::byte> all, Patience patience) override;

  AllGather all_gather_;
};

}  // namespace dspark
