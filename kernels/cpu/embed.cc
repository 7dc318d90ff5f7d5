#include "kernels/ops/embed.h"

#include <algorithm>

#include "kernels/cpu/cpu_device.h"

namespace dspark::cpu {

void CpuDevice::run(const Embed& op) {
  for (int row = 0; row < op.out.rows; ++row) {
    const int32_t token = op.tokens[row];
    if (op.vocabulary.contains(token)) {
      std::copy_n(op.table.row(token - op.vocabulary.begin), op.out.cols, op.out.row(row));
    } else if (token != kGivenEmbedding) {
      std::fill_n(op.out.row(row), op.out.cols, Bf16{});
    }
  }
}

}  // namespace dspark::cpu
