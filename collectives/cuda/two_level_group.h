#pragma once

#include "collectives/cuda/nccl_group.h"
#include "collectives/cuda/peer_group.h"

namespace dspark::cuda {

/// Two-shot within each host, with an exchange between the hosts in the middle. Each rank sums a slice for its host
/// and adds it to those of its counterparts over NCCL, so a value crosses the network once per host, not once per
/// GPU. One kernel then gathers the slices and applies the epilogue.
class TwoLevelGroup final : public PeerGroup {
 public:
  /// `counterparts` joins the ranks that have this one's place on their hosts.
  TwoLevelGroup(CudaDevice& device, std::unique_ptr<Mailbox> mailbox, std::unique_ptr<NcclGroup> counterparts);

  void argmax(std::span<Candidate> candidates) override;
  void await(const Work& wait) override;

 private:
  PeerSum begin_sum(Matrix<const Bf16> piece) override;

  Arena arena_;
  Bf16* slices_;
  std::unique_ptr<NcclGroup> counterparts_;
};

}  // namespace dspark::cuda
