#include "kernels/ops/rescore.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"

namespace dspark::cpu {

void CpuDevice::run(const Rescore& op) {
  const MarkovChain& step = op.estimate;
  const int rank = step.embedding.cols;
  for (int request = 0; request < op.hidden.rows && step.vocabulary.size() > 0; ++request) {
    const Bf16* hidden = op.hidden.row(request);
    const Bf16* embedding = step.embedding.row(token_of(step.previous[request]));
    const Rescore::Lengths lengths{std::sqrt(dot(hidden, hidden, op.hidden.cols)),
                                   std::sqrt(dot(embedding, embedding, rank))};
    const Candidate to_beat = op.at_worst(op.favourite(request), lengths);
    for (int col = 0; col < step.vocabulary.size(); ++col) {
      if (op.at_best(op.of(request, col), lengths) < to_beat) continue;
      const float base = dot(op.lm_head.exact.row(col), hidden, op.hidden.cols);
      const float bias = dot(op.projection.exact.row(col), embedding, rank);
      op.best[request] = std::max(op.best[request], op.exactly(col, base, bias));
      ++*op.rescored;
    }
  }
}

}  // namespace dspark::cpu
