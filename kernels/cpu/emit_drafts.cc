#include "kernels/ops/emit_drafts.h"

#include <cmath>

#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"

namespace dspark::cpu {
namespace {

float confidence(const EmitDrafts& op, int request, int draft) {
  const Bf16* previous = op.embedding.row(token_of(op.chain.row(draft)[request]));
  const float logit = dot(op.weight, op.hidden_of(request, draft), op.hidden.cols) +
                      dot(op.weight + op.hidden.cols, previous, op.embedding.cols) + to_float(*op.bias);
  return 1 / (1 + std::exp(-logit));
}

}  // namespace

void CpuDevice::run(const EmitDrafts& op) {
  for (int request = 0; request < op.requests(); ++request) {
    for (int draft = 0; draft < op.drafts(); ++draft) {
      op.out[request * op.drafts() + draft] = {.winner = op.winner(request, draft),
                                               .confidence = op.weight != nullptr ? confidence(op, request, draft) : 0};
    }
  }
}

}  // namespace dspark::cpu
