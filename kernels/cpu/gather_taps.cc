#include "kernels/ops/gather_taps.h"

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"

namespace dspark {

void gather_taps(const GatherTaps& op, int threads) {
  // A round's few rows are copied before a sleeping thread would wake.
  constexpr int kRowsWorthThreads = 64;
  parallel_for(op.out.rows >= kRowsWorthThreads ? threads : 1, op.out.rows, [&](int row) {
    for (int tap = 0; tap < op.taps(); ++tap) {
      const GatherTaps::Source from = op.source(row, tap);
      convert_to_bf16(static_cast<const std::byte*>(from.data), from.type,
                      {op.destination(row, tap), static_cast<size_t>(op.width)});
    }
  });
}

void cpu::CpuDevice::run(const GatherTaps& op) { gather_taps(op, threads_); }

}  // namespace dspark
