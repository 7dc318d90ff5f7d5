#pragma once

#include <vector>

#include "collectives/communicator.h"
#include "collectives/group.h"

namespace dspark {

/// Reductions of the CPU device, over the job's communicator. Each rank sums one piece, in fp32 and in rank order, and
/// hands it to the others: MPI has no bf16 sum, and promises no order.
class HostGroup final : public Group {
 public:
  HostGroup(Device& device, Communicator& world) : Group(device), world_(world) {}

  void sum(Matrix<Bf16> partial) override;
  void argmax(std::span<Candidate> candidates) override;

 private:
  Communicator& world_;
  std::vector<Bf16> inbox_;
  std::vector<Bf16> total_;
};

}  // namespace dspark
