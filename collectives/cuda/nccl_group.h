#pragma once

#include <nccl.h>

#include <vector>

#include "collectives/communicator.h"
#include "collectives/group.h"
#include "kernels/cuda/cuda_device.h"

namespace dspark::cuda {

/// Reductions by NCCL, between any GPUs. The epilogue is a second kernel.
class NcclGroup final : public Group {
 public:
  /// Called by every rank of `world`, each with the ascending ranks of the group that it joins.
  NcclGroup(CudaDevice& device, Communicator& world, const std::vector<int>& members, Seconds timeout);
  ~NcclGroup() override;

  void sum(Matrix<Bf16> partial) override;
  void argmax(std::span<Candidate> candidates) override;
  void wait() override;

 private:
  cudaStream_t stream_;
  ncclComm_t comm_ = nullptr;
};

}  // namespace dspark::cuda
