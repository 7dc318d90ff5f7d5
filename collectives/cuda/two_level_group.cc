#include "collectives/cuda/two_level_group.h"

namespace dspark::cuda {

TwoLevelGroup::TwoLevelGroup(CudaDevice& device, std::unique_ptr<Mailbox> mailbox,
                             std::unique_ptr<NcclGroup> counterparts)
    : PeerGroup(device, std::move(mailbox)), arena_(device), counterparts_(std::move(counterparts)) {
  const Peers& peers = this->mailbox().peers();
  slices_ = arena_.matrix<Bf16>(peers.rows, owned_cells(peers.cells, peers.ranks) * kVectorWidth).data;
}

PeerSum TwoLevelGroup::begin_sum(Matrix<const Bf16> piece) {
  const Peers& peers = mailbox().peers();
  const Matrix<Bf16> slices{slices_, piece.rows, owned_cells(piece.cols / kVectorWidth, peers.ranks) * kVectorWidth};
  peer_scatter(stream(), peers, piece, slices);
  counterparts_->sum(slices);
  return {PeerSum::Way::kSpread, slices};
}

void TwoLevelGroup::argmax(std::span<Candidate> candidates) {
  PeerGroup::argmax(candidates);
  counterparts_->argmax(candidates);
}

void TwoLevelGroup::await(const Work& wait) {
  PeerGroup::await([&] { counterparts_->await(wait); });
}

}  // namespace dspark::cuda
