// The operations that are written for a team, apart from PlanRound: a block takes each job.
#include "kernels/cuda/common/block_team.cuh"
#include "kernels/cuda/cuda_device.h"
#include "kernels/ops/admit_drafts.h"
#include "kernels/ops/plan_pass.h"
#include "kernels/ops/sampling.h"

namespace dspark::cuda {
namespace {

constexpr int kThreads = 256;

template <class Op, bool kWritesPlan>
__global__ __launch_bounds__(kThreads) void team_kernel(const __grid_constant__ Op op) {
  if (!kWritesPlan) let_successor_start();
  wait_for_predecessor();
  op.run(BlockTeam{}, static_cast<int>(blockIdx.x));
  if (kWritesPlan) __threadfence();  // later kernels may read the plan without waiting
}

template <bool kWritesPlan, class Op>
void run_jobs(const Stream& stream, const Op& op) {
  launch(stream, team_kernel<Op, kWritesPlan>, {dim3(op.jobs()), kThreads}, op);
}

struct WeighLogitsByBlock : WeighLogits {
  __device__ void run(const BlockTeam& team, int job) const {
    WeighLogits::run(team, job, [&](Sampler sampler, const float* values, int count, float best) {
      return team.sum_of(values, count, [&](float logit) { return sampler.weight(logit, best); });
    });
  }
};

}  // namespace

void CudaDevice::run(const AdmitDrafts& op) { run_jobs<false>(stream_, op); }
void CudaDevice::run(const PlanPass& op) { run_jobs<true>(stream_, op); }
void CudaDevice::run(const CommitPass& op) { run_jobs<false>(stream_, op); }
void CudaDevice::run(const WeighLogits& op) { run_jobs<false>(stream_, WeighLogitsByBlock{op}); }
void CudaDevice::run(const DrawDrafts& op) { run_jobs<false>(stream_, op); }

}  // namespace dspark::cuda
