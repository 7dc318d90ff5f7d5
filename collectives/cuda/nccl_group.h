#pragma once

#include <nccl.h>

#include <vector>

#include "collectives/communicator.h"
#include "collectives/group.h"
#include "kernels/cuda/cuda_device.h"

namespace dspark::cuda {

/// Reductions by NCCL, between any GPUs. The epilogue is a second kernel. NCCL orders a sum by its size, so on a
/// batch-invariant device it only gathers the terms, and a kernel adds them in rank order.
class NcclGroup final : public Group {
 public:
  /// Called by every rank of `world`, each with the ascending ranks of the group that it joins.
  NcclGroup(CudaDevice& device, Communicator& world, const std::vector<int>& members, Seconds timeout);
  ~NcclGroup() override;

  void sum(Matrix<Bf16> partial) override;
  void argmax(std::span<Candidate> candidates) override;
  void await(const Work& wait) override;

 private:
  void sum_in_order(std::span<Bf16> partial);

  const Stream& stream_;
  int size_;
  Arena arena_;
  Bf16* gathered_ = nullptr;
  ncclComm_t comm_ = nullptr;
};

}  // namespace dspark::cuda
