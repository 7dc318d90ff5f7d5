#pragma once

#include <algorithm>

#include "kernels/candidate.h"
#include "kernels/cuda/common/block_sum.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/ptx.cuh"

namespace dspark::cuda {

__device__ inline void offer(Candidate* best, Candidate candidate) {
  atomicMax(reinterpret_cast<unsigned long long*>(best), candidate);
}

/// Among the lanes whose numbers differ only in the bits from `lowest` on.
__device__ inline Candidate best_of_lanes(Candidate mine, int lowest = 1) {
  for (int distance = lowest; distance < kWarpSize; distance *= 2) {
    mine = max(mine, __shfl_xor_sync(kWholeWarp, mine, distance));
  }
  return mine;
}

/// A thread block as the team of kernels/operations.h. A thread meets the same indices in every loop of one length.
struct BlockTeam {
  __device__ bool leads() const { return threadIdx.x == 0; }
  __device__ void sync() const { __syncthreads(); }

  template <class Visit>
  __device__ void for_each(int count, const Visit& visit) const {
#pragma unroll 4
    for (auto i = static_cast<int>(threadIdx.x); i < count; i += static_cast<int>(blockDim.x)) visit(i);
  }

  template <class Term>
  __device__ auto sum(int count, const Term& term) const {
    decltype(term(0)) total = 0;
    for_each(count, [&](int i) { total += term(i); });
    return sum_of_threads(total);
  }

  /// A thread loads several values before it visits any. The compiler moves no load past a visit's branch or store, so
  /// in for_each() each would wait for memory in turn.
  template <class T, class Visit>
  __device__ void for_each_of(const T* values, int count, const Visit& visit) const {
    constexpr int kAtOnce = 8;
    const auto threads = static_cast<int>(blockDim.x);
    auto first = static_cast<int>(threadIdx.x);
#pragma unroll 1
    for (; first + (kAtOnce - 1) * threads < count; first += kAtOnce * threads) {
      T loaded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) loaded[i] = values[first + i * threads];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) visit(first + i * threads, loaded[i]);
    }
#pragma unroll 1
    for (; first < count; first += threads) visit(first, values[first]);
  }

  template <class T, class Term>
  __device__ auto sum_of(const T* values, int count, const Term& term) const {
    decltype(term(*values)) total = 0;
    for_each_of(values, count, [&](int /*index*/, T value) { total += term(value); });
    return sum_of_threads(total);
  }

  template <class T>
  __device__ T sum_of_threads(T mine) const {
    __syncthreads();
    return block_sum(mine);
  }

  template <class Term>
  __device__ Candidate max(int count, const Term& term) const {
    Candidate best = 0;
    for_each(count, [&](int i) { best = std::max(best, term(i)); });
    return best_of_threads(best);
  }

  __device__ Candidate best_of_threads(Candidate best) const {
    __shared__ Candidate warp_best[kWarpSize];
    best = best_of_lanes(best);
    __syncthreads();
    if (lane() == 0) warp_best[warp()] = best;
    __syncthreads();
    return best_of_lanes(lane() < static_cast<int>(blockDim.x) / kWarpSize ? warp_best[lane()] : 0);
  }

  template <class Keep, class Visit>
  __device__ int compact(int count, const Keep& keep, const Visit& visit) const {
    __shared__ int kept;
    __syncthreads();
    if (leads()) kept = 0;
    __syncthreads();
    for_each(count, [&](int i) {
      if (keep(i)) visit(atomicAdd(&kept, 1), i);
    });
    __syncthreads();
    return kept;
  }

  __device__ uint64_t add(uint64_t& total, uint64_t term) const {
    return atomicAdd(reinterpret_cast<unsigned long long*>(&total), term);
  }
  __device__ void raise(Candidate& best, Candidate candidate) const { offer(&best, candidate); }
};

}  // namespace dspark::cuda
