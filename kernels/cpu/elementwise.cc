#include "kernels/ops/elementwise.h"

#include <algorithm>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"

namespace dspark::cpu {
namespace {

template <class Function>
void apply_to_rows(const Elementwise<Function>& op, int threads) {
  parallel_for(threads, op.values.rows, [&](int row) {
    Bf16* values = op.values.row(row);
    std::transform(values, values + op.values.cols, op.other.row(row), values,
                   [](Bf16 value, Bf16 other) { return to_bf16(Function()(to_float(value), to_float(other))); });
  });
}

}  // namespace

void CpuDevice::run(const Add& op) { apply_to_rows(op, threads_); }

void CpuDevice::run(const SigmoidGate& op) { apply_to_rows(op, threads_); }

}  // namespace dspark::cpu
