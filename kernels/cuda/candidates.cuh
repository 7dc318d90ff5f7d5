#pragma once

// What the Markov kernels share.

#include "kernels/cuda/block_sum.cuh"
#include "kernels/markov_chain.h"

namespace dspark::cuda {

/// Whether a request's scores are just its logits, and are not kept.
__device__ inline bool is_plain(const MarkovChain& op, int request) {
  return op.samplers[request].temperature == 0 && !op.logits;
}

/// For any request and any column, padding included. Not inlined: it is long, and plain requests seldom need it.
__device__ __noinline__ inline Candidate any_candidate(const MarkovChain& op, int step, int request, int col,
                                                       float sum) {
  return col < op.vocabulary.size() ? op.only(step).candidate(request, col, sum) : 0;
}

/// The best among the lanes whose numbers differ only in the bits from `lowest` up to, but without, `limit`.
__device__ inline Candidate best_of_lanes(Candidate mine, int lowest, int limit) {
  for (int distance = lowest; distance < limit; distance *= 2)
    mine = max(mine, __shfl_xor_sync(kWholeWarp, mine, distance));
  return mine;
}

__device__ inline void offer(const MarkovChain& op, int request, Candidate candidate) {
  atomicMax(reinterpret_cast<unsigned long long*>(op.best + request), candidate);
}

}  // namespace dspark::cuda
