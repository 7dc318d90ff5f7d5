// One block takes one row of logits, or one request.

#include "kernels/cuda/common/block_team.cuh"
#include "kernels/cuda/common/ptx.cuh"
#include "kernels/cuda/cuda_device.h"
#include "kernels/ops/verification.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = kWarpSize * kWarpSize;

__device__ Candidate best_of(const Bf16* logits, Range tokens) {
  const BlockTeam team;
  Candidate best = 0;
  team.for_each_of(logits, tokens.size(),
                   [&](int i, Bf16 logit) { best = max(best, make_candidate(widen(logit), tokens.begin + i)); });
  return team.best_of_threads(best);
}

__global__ __launch_bounds__(kThreads) void best_tokens_kernel(const BestTokens op) {
  begin_short_kernel();
  const Candidate best = best_of(op.logits.row(blockIdx.x), op.vocabulary);
  if (threadIdx.x == 0) op.best[blockIdx.x] = best;
}

__global__ void verify_greedy_kernel(const VerifyGreedy op) {
  begin_short_kernel();
  const auto request = static_cast<int>(blockIdx.x * kWarpSize + threadIdx.x);
  if (request < op.proposals.requests()) op.verify_results[request] = op.verify(request);
}

__global__ __launch_bounds__(kThreads) void softmax_kernel(const Softmax op) {
  begin_short_kernel();
  const BlockTeam team;
  const int size = op.logits.cols;
  const Bf16* logits = op.logits.row(blockIdx.x);
  float* probabilities = op.probabilities.row(blockIdx.x);
  const float highest = score_of(best_of(logits, {0, size}));
  if (!isfinite(highest)) {
    team.for_each(size, [&](int i) { probabilities[i] = NAN; });
    return;
  }

  // Each pass weighs the logits again: stored weights would be twice the bytes, and outgrow L2 in a large batch.
  const float inverse_temperature = 1 / op.temperature;
  const auto weight_of = [&](Bf16 logit) { return expf((widen(logit) - highest) * inverse_temperature); };
  const auto sum_from = [&](float lowest, const auto& amount) {
    return team.sum_of(logits, size, [&](Bf16 logit) { return widen(logit) >= lowest ? amount(logit) : 0; });
  };
  float lowest = -INFINITY;
  // A logit has 16 bits, so the highest at which the tokens still hold enough is found a bit at a time, unsorted.
  const auto cut = [&](auto wanted, const auto& amount) {
    Candidate key = 0;
    for (Candidate bit = Candidate{1} << 63; bit >> 48 != 0; bit /= 2) {
      if (sum_from(fmaxf(score_of(key | bit), lowest), amount) >= wanted) key |= bit;
    }
    lowest = fmaxf(score_of(key), lowest);
  };
  const Truncation& kept = op.truncation;
  if (kept.top_k > 0) cut(kept.top_k, [](Bf16 /*logit*/) { return 1; });
  if (kept.top_p < 1) cut(kept.top_p * sum_from(lowest, weight_of), weight_of);
  const auto kept_weight_of = [&](Bf16 logit) {
    const float weight = weight_of(logit);
    return widen(logit) >= lowest && weight >= kept.min_p ? weight : 0;
  };
  const float share = 1 / team.sum_of(logits, size, kept_weight_of);
  team.for_each_of(logits, size, [&](int i, Bf16 logit) { probabilities[i] = kept_weight_of(logit) * share; });
}

__global__ __launch_bounds__(kThreads) void verify_sampled_kernel(const VerifySampled op) {
  begin_short_kernel();
  const auto request = static_cast<int>(blockIdx.x);
  const VerifyResult result = op.verify(BlockTeam{}, request, Rng{op.proposals.segments[request].key});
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
