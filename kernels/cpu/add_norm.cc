#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/vector_math.h"

namespace dspark::cpu {

void CpuDevice::run(const AddNorm& op) {
  const Epilogue& epilogue = op.epilogue;
  parallel_for(threads_, op.sum.rows, [&](int row) {
    const Floats sum(op.sum.row_range({row, row + 1}));
    const std::span<float> values = sum.row(0);
    if (epilogue.residual) {
      Bf16* residual = epilogue.residual.row(row);
      if (!epilogue.starts_residual) {
        for (size_t i = 0; i < values.size(); ++i) values[i] += to_float(residual[i]);
      }
      write_rounded(values, residual);
    }
    apply_norm(values, epilogue.norm);
    write(values, epilogue.out, row);
  });
}

}  // namespace dspark::cpu
