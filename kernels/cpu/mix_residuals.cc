#include "kernels/ops/mix_residuals.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/vector_math.h"

namespace dspark::cpu {
namespace {

float score(const MixResiduals& op, const Bf16* candidate) {
  const Norm& norm = op.epilogue.norm;
  float sum = 0;
  for (int i = 0; i < op.sum.cols; ++i) {
    sum += to_float(op.query.row(0)[i]) * to_float(op.query.row(1)[i]) * to_float(candidate[i]);
  }
  return sum / std::sqrt(dot(candidate, candidate, op.sum.cols) / static_cast<float>(norm.width) + norm.epsilon);
}

void mix(const MixResiduals& op, int row) {
  Bf16* residual = op.epilogue.residual.row(row);
  for (int i = 0; i < op.sum.cols; ++i) {
    residual[i] = to_bf16(to_float(op.sum.row(row)[i]) + (op.epilogue.starts_residual ? 0 : to_float(residual[i])));
  }

  const Scratch<float> scores(op.candidates());
  for (int c = 0; c < op.candidates(); ++c) scores[c] = score(op, op.candidate(row, c));
  const float highest = std::ranges::max(scores);
  const Scratch<float> mixed(op.sum.cols);
  float total = 0;
  for (int c = 0; c < op.candidates(); ++c) {
    const float weight = std::exp(scores[c] - highest);
    const Bf16* candidate = op.candidate(row, c);
    for (int i = 0; i < op.sum.cols; ++i) mixed[i] += weight * to_float(candidate[i]);
    total += weight;
  }
  for (float& value : mixed) value /= total;
  write_rounded(mixed, op.mixed.row(row));
}

}  // namespace

void CpuDevice::run(const MixResiduals& op) {
  parallel_for(threads_, op.sum.rows, [&](int row) { mix(op, row); });
  run(op.last_step());
}

}  // namespace dspark::cpu
