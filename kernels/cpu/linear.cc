#include "kernels/ops/linear.h"

#include <algorithm>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/quants.h"

namespace dspark::cpu {
namespace {

/// One row of the input, as the GEMM sees it.
void read_input(const Linear& op, int row, std::span<float> values) {
  if (op.reads_quants()) {
    decode(op.in.fp8, row, values);
    return;
  }
  widen(op.in.row(row), op.in.cols, values.data());
  if (op.weight.format != WeightFormat::kFp8) return;
  for (int group = 0; group < (op.in_group_stride() == 0 ? 1 : op.weight.groups); ++group) {
    round_to_fp8(values.subspan(group * op.in_group_stride(), op.weight.inputs));
  }
}

/// The output rows that are written.
int rows_of(const Linear& op) { return op.routing ? op.routing.starts[op.weight.groups] : op.in.rows; }

}  // namespace

void CpuDevice::run(const Linear& op) {
  constexpr int kTileOutputs = 64;
  const Weight& weight = op.weight;
  const Routing& routing = op.routing;
  const Floats in(rows_of(op), op.in.cols);
  parallel_for(threads_, rows_of(op), [&](int row) { read_input(op, row, in.row(row)); });

  const int tiles = ceil_div(weight.outputs, kTileOutputs);
  parallel_for(threads_, int64_t{weight.groups} * tiles, [&](int64_t task) {
    const auto group = static_cast<int>(task / tiles);
    const int first = static_cast<int>(task % tiles) * kTileOutputs;
    const Range tile{first, std::min(first + kTileOutputs, weight.outputs)};
    const Range rows = routing ? Range{routing.starts[group], routing.starts[group + 1]} : Range{0, op.in.rows};
    if (rows.size() == 0) return;

    const Floats sums(rows.size(), tile.size());
    const int first_input = group * op.in_group_stride();
    sgemm_.add_tile(in.view().row_range(rows).columns({first_input, first_input + weight.inputs}), weight, group, tile,
                    sums.view());
    for (int row = 0; row < rows.size(); ++row) {
      write_rounded(sums.row(row), op.out.row(rows.begin + row) + group * op.out_group_stride() + first);
    }
  });
}

void CpuDevice::run(const GatedLinear& op) {
  const Linear product{op.in, op.weight, op.scratch, op.routing};
  run(product);
  parallel_for(threads_, rows_of(product), [&](int row) {
    const Floats both(op.scratch.row_range({row, row + 1}));
    const std::span<float> gates = both.row(0).first(op.out.cols);
    for (int col = 0; col < op.out.cols; ++col) {
      gates[col] = to_float(to_bf16(op.gate(gates[col], both.row(0)[op.out.cols + col])));
    }
    write(gates, op.out, row);
  });
}

void CpuDevice::run(const Quantise& op) {
  parallel_for(threads_, op.in.rows,
               [&](int row) { quantise(Floats(op.in.row_range({row, row + 1})).row(0), op.out, row); });
}

}  // namespace dspark::cpu
