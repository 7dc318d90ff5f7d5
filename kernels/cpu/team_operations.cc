// The operations that are written for a team.
#include <algorithm>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/serial_team.h"
#include "kernels/cpu/vector_math.h"
#include "kernels/ops/admit_drafts.h"
#include "kernels/ops/plan_pass.h"
#include "kernels/ops/plan_round.h"
#include "kernels/ops/sampling.h"

namespace dspark::cpu {
namespace {

void run_jobs(int threads, const auto& op, const auto&... arguments) {
  parallel_for(threads, op.jobs(), [&](int job) { op.run(SerialTeam{}, job, arguments...); });
}

/// Sampler::weight's branch is unpredictable, so this exponentiates every logit, a vector at a time. A weight can
/// differ from that function's by an ulp, which moves only the support's threshold.
uint64_t weigh(Sampler sampler, const float* logits, int count, float best) {
  const Scratch<float> weights(count);
  std::transform(logits, logits + count, weights.begin(), [&](float logit) {
    return std::max(Sampler::kLeastExponent, sampler.exponent(logit, best));  // also for a NaN
  });
  exponentiate(weights);
  uint64_t mass = 0;
  for (const float weight : weights) mass += Sampler::to_fixed(weight);
  return mass;
}

}  // namespace

// A plan is written before a sleeping thread would wake.
void CpuDevice::run(const PlanRound& op) {
  run(op.gather);
  run_jobs(1, op);
}
void CpuDevice::run(const AdmitDrafts& op) { run_jobs(1, op); }
void CpuDevice::run(const PlanPass& op) { run_jobs(1, op); }
void CpuDevice::run(const CommitPass& op) { run_jobs(1, op); }

void CpuDevice::run(const WeighLogits& op) { run_jobs(threads_, op, weigh); }
void CpuDevice::run(const DrawDrafts& op) { run_jobs(threads_, op); }

}  // namespace dspark::cpu
