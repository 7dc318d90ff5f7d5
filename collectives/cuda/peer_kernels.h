#pragma once

// Each launch takes at most `peers.rows` rows, and is one collective.

#include <span>

#include "collectives/cuda/peers.h"
#include "kernels/candidate.h"
#include "kernels/cuda/common/stream.h"
#include "kernels/ops/add_norm.h"

namespace dspark::cuda {

/// Where a row's sum comes from.
struct PeerSum {
  enum class Way : uint8_t {
    kOneShot,
    kTwoShot,
    /// The second shot alone: `in` holds the sums that peer_scatter left.
    kSpread,
  };

  Way way = Way::kOneShot;
  Matrix<const Bf16> in;
};

/// The all-reduce, the residual add and the norm, in one kernel.
void peer_reduce(const Stream& stream, const Peers& peers, const PeerSum& sum, const Epilogue& epilogue);
/// The all-reduce alone. `out` may be `sum.in`.
void peer_sum(const Stream& stream, const Peers& peers, const PeerSum& sum, Matrix<Bf16> out);
/// The first shot alone, which Way::kSpread must follow. Leaves the sums of this rank's owned_cells() in `owned`.
void peer_scatter(const Stream& stream, const Peers& peers, Matrix<const Bf16> in, Matrix<Bf16> owned);
inline constexpr int kCandidatesPerCell = 2;

void peer_argmax(const Stream& stream, const Peers& peers, std::span<Candidate> candidates);

/// Loading a kernel can wait for those that are running, which may be waiting for it. So load them all beforehand.
void load_peer_kernels();

}  // namespace dspark::cuda
