// One block takes one row of logits, or one request. Its threads all follow the same path, and share out the sums.

#include "kernels/cuda/common/ptx.cuh"
#include "kernels/cuda/common/running_argmax.cuh"
#include "kernels/cuda/cuda_device.h"
#include "kernels/ops/verification.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = kWarpSize * kWarpSize;

/// Every thread gets the same result, and always meets the same tokens.
struct VocabularyScan {
  int32_t size;

  template <class Visit>
  __device__ void for_each(const Visit& visit) const {
#pragma unroll 8
    for (auto token = static_cast<int32_t>(threadIdx.x); token < size; token += kThreads) visit(token);
  }

  template <class Function>
  __device__ float sum(const Function& term) const {
    float total = 0;
    for_each([&](int32_t token) { total += term(token); });
    __syncthreads();
    return block_sum(total);
  }

  template <class Function>
  __device__ Candidate max(const Function& candidate) const {
    __shared__ Candidate warp_best[kWarpSize];
    Candidate best = 0;
    for_each([&](int32_t token) { best = std::max(best, candidate(token)); });
    best = best_of_lanes(best);
    __syncthreads();
    if (lane() == 0) warp_best[warp()] = best;
    __syncthreads();
    return best_of_lanes(warp_best[lane()]);
  }
};

__device__ Candidate best_of(const Bf16* logits, Range tokens) {
  return VocabularyScan{tokens.size()}.max([&](int i) { return make_candidate(widen(logits[i]), tokens.begin + i); });
}

__global__ __launch_bounds__(kThreads) void best_tokens_kernel(const BestTokens op) {
  begin_short_kernel();
  const Candidate best = best_of(op.logits.row(blockIdx.x), op.vocabulary);
  if (threadIdx.x == 0) op.best[blockIdx.x] = best;
}

__global__ void verify_greedy_kernel(const VerifyGreedy op) {
  begin_short_kernel();
  const auto request = static_cast<int>(blockIdx.x * kWarpSize + threadIdx.x);
  if (request < op.proposals.requests()) op.verify_results[request] = op.rule(request);
}

__global__ __launch_bounds__(kThreads) void softmax_kernel(const Softmax op) {
  begin_short_kernel();
  const VocabularyScan scan{op.logits.cols};
  const Bf16* logits = op.logits.row(blockIdx.x);
  float* weights = op.probabilities.row(blockIdx.x);
  const float highest = score_of(best_of(logits, {0, op.logits.cols}));
  scan.for_each(
      [&](int i) { weights[i] = isfinite(highest) ? expf((widen(logits[i]) - highest) / op.temperature) : NAN; });
  if (!isfinite(highest)) return;

  // A logit has 16 bits, so the least one in the nucleus is found a bit at a time, with no sort.
  const auto kept = [&](int i, uint32_t least) { return make_candidate(widen(logits[i]), 0) >> 48 >= least; };
  const auto mass = [&](uint32_t least) { return scan.sum([&](int i) { return kept(i, least) ? weights[i] : 0; }); };
  float total = mass(0);
  const float wanted = op.top_p * total;
  uint32_t least = 0;
  for (uint32_t bit = 0x8000; bit > 0 && op.top_p < 1; bit /= 2) {
    if (const float held = mass(least | bit); held >= wanted) {
      least |= bit;
      total = held;
    }
  }
  scan.for_each([&](int i) { weights[i] = kept(i, least) ? weights[i] / total : 0; });
}

__global__ __launch_bounds__(kThreads) void verify_sampled_kernel(const VerifySampled op) {
  begin_short_kernel();
  const VerifyResult result = op.rule(static_cast<int>(blockIdx.x), VocabularyScan{op.target.cols});
  if (threadIdx.x == 0) op.verify_results[blockIdx.x] = result;
}

}  // namespace

void CudaDevice::run(const BestTokens& op) {
  launch(stream_, best_tokens_kernel, {dim3(op.logits.rows), kThreads}, op);
}

void CudaDevice::run(const VerifyGreedy& op) {
  launch(stream_, verify_greedy_kernel, {dim3(ceil_div(op.proposals.requests(), kWarpSize)), kWarpSize}, op);
}

void CudaDevice::run(const Softmax& op) { launch(stream_, softmax_kernel, {dim3(op.logits.rows), kThreads}, op); }

void CudaDevice::run(const VerifySampled& op) {
  launch(stream_, verify_sampled_kernel, {dim3(op.proposals.requests()), kThreads}, op);
}

}  // namespace dspark::cuda
