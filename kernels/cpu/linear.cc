#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"

namespace dspark::cpu {

void CpuDevice::run(const Linear& op) {
  constexpr int kPanelRows = 64;
  const Weight& weight = op.weight;
  const Floats in(op.in);
  const int panels = ceil_div(weight.outputs, kPanelRows);
  parallel_for(threads_, int64_t{weight.groups} * panels, [&](int64_t task) {
    const auto group = static_cast<int>(task / panels);
    const int first = static_cast<int>(task % panels) * kPanelRows;
    const Range panel{first, std::min(first + kPanelRows, weight.outputs)};
    const int first_input = group * op.in_group_stride();

    const Floats sums(op.in.rows, panel.size());
    add_panel_product(in.view().columns({first_input, first_input + weight.inputs}),
                      weight.group(group).row_range(panel), sums.view());
    for (int row = 0; row < op.in.rows; ++row) {
      write_rounded(sums.row(row), op.out.row(row) + group * op.out_group_stride() + first);
    }
  });
}

void CpuDevice::run(const GatedLinear& op) {
  run(Linear{.in = op.in, .weight = op.weight, .out = op.scratch});
  parallel_for(threads_, op.out.rows, [&](int64_t row) {
    const Bf16* gates = op.scratch.row(row);
    const Bf16* ups = gates + op.out.cols;
    for (int col = 0; col < op.out.cols; ++col) {
      const float gate = to_float(gates[col]);
      op.out.row(row)[col] = to_bf16(gate / (1 + std::exp(-gate)) * to_float(ups[col]));
    }
  });
}

}  // namespace dspark::cpu
