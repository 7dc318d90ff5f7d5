#include "kernels/ops/markov_chain.h"

#include <algorithm>
#include <atomic>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/quants.h"
#include "kernels/cpu/serial_team.h"
#include "kernels/cpu/vector_math.h"

namespace dspark::cpu {
namespace {

void take_step(const MarkovChain& op, int threads) {
  constexpr int kTileOutputs = 32 * kGemmOutputs;
  const int requests = op.base.rows;
  const Floats embedded(requests, interleaved_width(op.projection));
  for (int request = 0; request < requests; ++request) {
    const Floats values({op.embedding.row(token_of(op.previous[request])), 1, op.embedding.cols});
    if (op.projection.format == WeightFormat::kFp8) round_to_fp8(values.row(0));
    interleave(values.row(0), op.projection.format, embedded.row(request).data());
  }

  parallel_for(threads, ceil_div(op.vocabulary.size(), kTileOutputs), [&](int index) {
    const Range tile{index * kTileOutputs, std::min((index + 1) * kTileOutputs, op.vocabulary.size())};
    const Floats logits(requests, tile.size());
    if (op.embedding.cols > 0) multiply(embedded.view(), op.projection, tile.begin, logits.view());
    for (int request = 0; request < requests; ++request) {
      const std::span<float> row = logits.row(request);
      const Bf16* base = op.base.row(request) + tile.begin;
      for (size_t i = 0; i < row.size(); ++i) row[i] = op.scale * (to_float(base[i]) + row[i]);
      if (op.logits) std::ranges::copy(row, op.logits.row(request) + tile.begin);
      const Candidate so_far = std::atomic_ref(op.best[request]);
      SerialTeam::raise(op.best[request], best_of(row, op.vocabulary.begin + tile.begin, so_far));
    }
  });
}

}  // namespace

void CpuDevice::run(const MarkovChain& op) {
  for (int step = 0; step < op.steps; ++step) take_step(op.only(step), threads_);
}

}  // namespace dspark::cpu
