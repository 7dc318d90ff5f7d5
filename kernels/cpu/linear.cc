#include "kernels/ops/linear.h"

#include <algorithm>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/floats.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/quants.h"
#include "kernels/cpu/vector_math.h"

namespace dspark::cpu {
namespace {

/// One row of the input as the GEMM sees it, with a block of `out` for each group that has its own.
void read_input(const Linear& op, int row, std::span<float> out) {
  const Scratch<float> values(op.in.cols);
  op.reads_quants() ? decode(op.in.fp8, row, values) : widen(op.in.row(row), op.in.cols, values.data());
  const int width = interleaved_width(op.weight);
  for (int group = 0; group * width < std::ssize(out); ++group) {
    const std::span<float> own = values.subspan(group * op.in_group_stride(), op.weight.inputs);
    if (op.weight.format == WeightFormat::kFp8 && !op.reads_quants()) round_to_fp8(own);
    interleave(own, op.weight.format, &out[group * width]);
  }
}

/// The output rows that are written.
int rows_of(const Linear& op) { return op.routing ? op.routing.starts[op.weight.groups] : op.in.rows; }

}  // namespace

void CpuDevice::run(const Linear& op) {
  // So many rows stay in the L2 cache while the weights pass by.
  constexpr int kChunkRows = 96;
  const Weight& weight = op.weight;
  const Routing& routing = op.routing;
  const int width = interleaved_width(weight);
  const bool shares_input = op.in_group_stride() == 0;
  const Floats in(rows_of(op), shares_input ? width : weight.groups * width);
  parallel_for(threads_, rows_of(op), [&](int row) { read_input(op, row, in.row(row)); });

  const int blocks = ceil_div(weight.outputs, kGemmOutputs);
  const int parts = std::min(blocks, threads_);
  const int chunks = routing ? 1 : ceil_div(op.in.rows, kChunkRows);
  parallel_for(threads_, int64_t{weight.groups} * chunks * parts, [&](int64_t task) {
    const auto group = static_cast<int>(task / parts / chunks);
    const Range part = even_part(blocks, static_cast<int>(task % parts), parts);
    const Range outputs{part.begin * kGemmOutputs, std::min(part.end * kGemmOutputs, weight.outputs)};
    const Range rows = routing ? Range{routing.starts[group], routing.starts[group + 1]}
                               : even_part(op.in.rows, static_cast<int>(task / parts % chunks), chunks);
    if (rows.size() == 0) return;
    multiply(in.view().row_range(rows).columns(Range{0, width}.moved(shares_input ? 0 : group * width)),
             weight.only(group), outputs.begin,
             op.out.row_range(rows).columns(outputs.moved(group * op.out_group_stride())));
  });
}

void CpuDevice::run(const GatedLinear& op) {
  const Linear gemm{op.in, op.weight, op.scratch, op.routing};
  run(gemm);
  parallel_for(threads_, rows_of(gemm), [&](int row) {
    const Bf16* gates = op.scratch.row(row);
    const Bf16* ups = gates + op.out.cols;
    const GateFunction gate = op.gate;
    const Scratch<float> values(op.out.cols);
    std::transform(gates, ups, values.begin(), [](Bf16 value) { return -to_float(value); });
    exponentiate(values);
    for (size_t col = 0; col < values.size(); ++col) {
      values[col] = to_float(to_bf16(gate(to_float(gates[col]), to_float(ups[col]), values[col])));
    }
    write(values, op.out, row);
  });
}

void CpuDevice::run(const Quantise& op) {
  parallel_for(threads_, op.in.rows,
               [&](int row) { quantise(Floats(op.in.row_range({row, row + 1})).row(0), op.out, row); });
}

}  // namespace dspark::cpu
