#include "kernels/ops/markov_chain.h"

#include <algorithm>
#include <vector>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/quants.h"

namespace dspark::cpu {
namespace {

void take_step(const MarkovChain& op, const Sgemm& sgemm, int threads) {
  constexpr int kTileOutputs = 64;
  const int requests = op.base.rows;
  const Floats embedded(requests, op.embedding.cols);
  for (int request = 0; request < requests; ++request) {
    widen(op.embedding.row(token_of(op.previous[request])), op.embedding.cols, embedded.row(request).data());
    if (op.projection.format == WeightFormat::kFp8) round_to_fp8(embedded.row(request));
  }

  const int tiles = ceil_div(op.vocabulary.size(), kTileOutputs);
  std::vector<Candidate> tile_best(static_cast<size_t>(tiles) * requests);
  parallel_for(threads, tiles, [&](int index) {
    const Range tile{index * kTileOutputs, std::min((index + 1) * kTileOutputs, op.vocabulary.size())};
    const Floats sums(op.base.columns(tile));
    sgemm.add_tile(embedded.view(), op.projection, 0, tile, sums.view());
    for (int request = 0; request < requests; ++request) {
      Candidate& best = tile_best[static_cast<size_t>(index) * requests + request];
      for (int col = tile.begin; col < tile.end; ++col) {
        best = std::max(best, op.candidate(request, col, sums.row(request)[col - tile.begin]));
      }
    }
  });
  for (size_t i = 0; i < tile_best.size(); ++i) op.best[i % requests] = std::max(op.best[i % requests], tile_best[i]);
}

}  // namespace

void CpuDevice::run(const MarkovChain& op) {
  for (int step = 0; step < op.steps; ++step) take_step(op.only(step), sgemm_, threads_);
}

}  // namespace dspark::cpu
