#include <algorithm>
#include <vector>

#include "base/parallel.h"
#include "kernels/cpu/codes.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"

namespace dspark::cpu {
namespace {

void take_step(const MarkovChain& op, const Products& products, int threads) {
  constexpr int kPanelRows = 64;
  const int requests = op.base.rows;
  const Floats embedded(requests, op.embedding.cols);
  for (int request = 0; request < requests; ++request) {
    widen(op.embedding.row(token_of(op.previous[request])), op.embedding.cols, embedded.row(request).data());
    if (op.projection.format == WeightFormat::kFp8) round_to_fp8(embedded.row(request));
  }

  const int panels = ceil_div(op.vocabulary.size(), kPanelRows);
  std::vector<Candidate> panel_best(static_cast<size_t>(panels) * requests);
  parallel_for(threads, panels, [&](int index) {
    const Range panel{index * kPanelRows, std::min((index + 1) * kPanelRows, op.vocabulary.size())};
    const Floats sums(op.base.columns(panel));
    products.add_panel(embedded.view(), op.projection, 0, panel, sums.view());
    for (int request = 0; request < requests; ++request) {
      Candidate& best = panel_best[static_cast<size_t>(index) * requests + request];
      for (int col = panel.begin; col < panel.end; ++col) {
        best = std::max(best, op.candidate(request, col, sums.row(request)[col - panel.begin]));
      }
    }
  });
  for (size_t i = 0; i < panel_best.size(); ++i) op.best[i % requests] = std::max(op.best[i % requests], panel_best[i]);
}

}  // namespace

void CpuDevice::run(const MarkovChain& op) {
  for (int step = 0; step < op.steps; ++step) take_step(op.only(step), products_, threads_);
}

}  // namespace dspark::cpu
