#pragma once

#include <functional>
#include <memory>

#include "collectives/cuda/mailbox.h"
#include "collectives/cuda/peer_kernels.h"
#include "collectives/group.h"

namespace dspark::cuda {

/// The GPUs of one host, which write to each other's memory. A reduction and its epilogue are one kernel.
class PeerGroup : public Group {
 public:
  PeerGroup(CudaDevice& device, std::unique_ptr<Mailbox> mailbox)
      : Group(device), stream_(device.stream()), mailbox_(std::move(mailbox)) {}

  void reduce(Matrix<Bf16> partial, const Epilogue& epilogue) override;
  void sum(Matrix<Bf16> partial) override;
  void argmax(std::span<Candidate> candidates) override;
  void await(const Work& wait) override;

 protected:
  /// Enqueues whatever must precede the last kernel of a piece, and says where that kernel finds the sum.
  virtual PeerSum begin_sum(Matrix<const Bf16> piece);

  const Stream& stream() const { return stream_; }
  const Mailbox& mailbox() const { return *mailbox_; }

 private:
  void in_pieces(int rows, const std::function<void(Range)>& run) const;

  Stream stream_;
  std::unique_ptr<Mailbox> mailbox_;
};

}  // namespace dspark::cuda
