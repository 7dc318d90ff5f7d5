#include "kernels/ops/delta_attention.h"

#include <algorithm>
#include <cmath>

#include "tests/kernels/kernel_test.h"

namespace dspark::test {
namespace {

constexpr int kSlots = 3;
constexpr int kLayer = 1;
constexpr float kEpsilon = 1e-3F;  // large enough to matter

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

Grid rows_of(const Grid& grid, Range rows) {
  Grid part(rows.size(), grid.cols);
  std::copy_n(grid.row(rows.begin).begin(), part.values.size(), part.values.begin());
  return part;
}

/// A layer's weights, and its projections of some rows.
struct Layer {
  Layer(int head_width, float bound, int head_count = 3, int row_count = 90)
      : heads(head_count), rows(row_count), width(head_width), lower_bound(bound) {}

  /// One head's convolved query, key or value, times `length` over its own length if one is given.
  std::vector<double> convolved(int first, int token, int part, int head, double length = 0) const {
    std::vector<double> y(width);
    for (int i = 0; i < width; ++i) {
      for (int tap = std::max(first + 3 - token, 0); tap < 4; ++tap) {
        y[i] += convolution.at(4 * part + tap, head * width + i) *
                qkv.at(token - 3 + tap, (part * heads + head) * width + i);
      }
      y[i] *= logistic(y[i]);
    }
    const double factor = length == 0 ? 1 : length / std::sqrt(dot(y, y) + 1e-6);
    for (double& value : y) value *= factor;
    return y;
  }

  double decay(int token, int head, int index) const {
    const double s = forget.at(token, head * width + index) + forget_bias.at(0, head * width + index);
    const double rate = std::exp(log_rates.at(0, head));
    return std::exp(lower_bound != 0 ? lower_bound * logistic(rate * s) : -rate * std::log1p(std::exp(s)));
  }

  Grid expected() const { return expected({0, rows}); }

  /// If these rows are a whole sequence.
  Grid expected(Range sequence) const {
    Grid out(rows, heads * width);
    for (int head = 0; head < heads; ++head) {
      Grid state(width, width);
      for (int t = sequence.begin; t < sequence.end; ++t) {
        const auto q = convolved(sequence.begin, t, 0, head, 1 / std::sqrt(width));
        const auto k = convolved(sequence.begin, t, 1, head, 1);
        const auto v = convolved(sequence.begin, t, 2, head);
        for (int j = 0; j < width; ++j) {
          const double alpha = decay(t, head, j);
          for (int i = 0; i < width; ++i) state.at(i, j) *= alpha;
        }
        std::vector<double> o(width);
        for (int i = 0; i < width; ++i) {
          const double u = logistic(beta.at(t, head)) * (v[i] - dot(state.row(i), k));
          for (int j = 0; j < width; ++j) state.at(i, j) += u * k[j];
          o[i] = dot(state.row(i), q);
        }
        o = rms_norm(o, weight.row(0), width, kEpsilon);
        for (int i = 0; i < width; ++i) out.at(t, head * width + i) = o[i] * logistic(gate.at(t, head * width + i));
      }
    }
    return rows_of(out, sequence);
  }

  int heads;
  int rows;
  int width;
  float lower_bound;
  Grid qkv = Grid::noise(rows, 3 * heads * width, 1);
  /// Wide enough that some channels forget all in one step, and others next to nothing.
  Grid forget = Grid::noise(rows, heads* width, 2, 3);
  Grid forget_bias = Grid::noise(1, heads* width, 3, 8);
  Grid beta = Grid::noise(rows, padded(heads), 4);
  Grid gate = Grid::noise(rows, heads* width, 5);
  Grid convolution = Grid::noise(12, heads* width, 6, 0.5);
  Grid log_rates = Grid::noise(1, heads, 7);
  Grid weight = Grid::noise(1, width, 8);
};

class DeltaAttentionOp : public KernelTest {
 protected:
  Matrix<float> floats(const Grid& grid) {
    return bench().upload(std::vector<float>(grid.values.begin(), grid.values.end()), grid.rows);
  }

  /// With a memory full of NaN, which a new sequence must ignore.
  DeltaAttention prepare(const Layer& layer) {
    DeltaMemory memory{.layers = 2, .heads = layer.heads, .width = layer.width, .slots = kSlots, .records = layer.rows};
    memory.states = floats(Grid(2 * kSlots * layer.heads * layer.width, layer.width, NAN)).data;
    memory.histories = bench().poisoned(2 * kSlots * kHistory, memory.channels()).data;
    memory.steps = floats(Grid(2 * memory.records, memory.channels(), NAN)).data;
    memory.inputs = bench().poisoned(2 * memory.records, memory.channels()).data;
    return {.memory = memory,
            .layer = kLayer,
            .qkv = bench().upload(layer.qkv),
            .forget = bench().upload(layer.forget),
            .beta = bench().upload(layer.beta),
            .gate = bench().upload(layer.gate),
            .convolution = floats(layer.convolution),
            .forget_bias = floats(layer.forget_bias).data,
            .log_rates = floats(layer.log_rates).data,
            .lower_bound = layer.lower_bound,
            .norm_weight = floats(layer.weight).data,
            .norm_epsilon = kEpsilon,
            .out = bench().poisoned(layer.rows, layer.heads * layer.width)};
  }

  /// Runs these tokens of the sequence, beside a padding request.
  Segments input(DeltaAttention op, DeltaForm form, Range tokens, int slot) {
    op.form = form;
    op.segments = {bench().upload<Segment>({{}, {tokens, tokens.begin, slot}}).data, 2};
    device().run(op);
    return op.segments;
  }

  std::pair<std::vector<float>, std::vector<Bf16>> memory_of(const DeltaMemory& memory, int slot) {
    Matrix<float> all_heads = memory.state(kLayer, slot, 0);
    all_heads.rows *= memory.heads;
    return {bench().read(all_heads), bench().read(memory.history(kLayer, slot))};
  }
};

TEST_P(DeltaAttentionOp, FollowsTheRecurrenceInPiecesOfAnyLength) {
  for (const Layer& layer : {Layer(128, -5), Layer(128, 0), Layer(24, 0)}) {
    const Grid expected = layer.expected();
    for (const DeltaForm form : {DeltaForm::kRecurrent, DeltaForm::kChunked}) {
      const DeltaAttention op = prepare(layer);
      for (const Range tokens : {Range{0, 1}, {1, 3}, {3, 80}, {80, 90}}) input(op, form, tokens, 2);
      EXPECT_TRUE(matches(bench().download(op.out), expected, 1e-4))
          << layer.width << ", " << layer.lower_bound << ", " << name_of(form);
    }
  }
}

// With so many heads, the GPU's scratch memory holds only a part of the chunks at a time.
TEST_P(DeltaAttentionOp, TakesSeveralLongPromptsAtOnceAndLeavesTheirStates) {
  const Layer layer(16, -0.5F, 96, 500);
  const std::vector<Segment> prompts{{{5, 304}, 0, 2}, {}, {{305, 307}, 0, 0}, {{308, 499}, 0, 1}};
  DeltaAttention op = prepare(layer);
  op.form = DeltaForm::kChunked;
  op.segments = {bench().upload(prompts).data, prompts.size()};
  device().run(op);
  for (const Segment& prompt : prompts) {
    if (prompt.rows.size() == 0) continue;
    const Range whole{prompt.rows.begin, prompt.rows.end + 1};
    op.form = DeltaForm::kRecurrent;
    op.segments = {bench().upload<Segment>({{{prompt.rows.end, whole.end}, prompt.rows.size(), prompt.state}}).data, 1};
    device().run(op);
    EXPECT_TRUE(matches(bench().download(op.out.row_range(whole)), layer.expected(whole), 1e-4)) << whole.begin;
  }
}

TEST_P(DeltaAttentionOp, WritesNoRowOutsideItsSegments) {
  const Layer layer(24, -5);
  for (const DeltaForm form : {DeltaForm::kRecurrent, DeltaForm::kChunked, DeltaForm::kTentative}) {
    const DeltaAttention op = prepare(layer);
    input(op, form, {0, 5}, 1);
    EXPECT_TRUE(matches(bench().download(op.out.row_range({5, 90})), Grid(85, op.out.cols, NAN))) << name_of(form);
  }
}

TEST_P(DeltaAttentionOp, FoldsTheAcceptedRowsToTheBitsOfPlainDecoding) {
  const Layer layer(128, -5);
  const Grid expected = layer.expected();
  for (const int start : {0, 2, 9}) {
    for (int accepted = 0; accepted < 8; ++accepted) {
      const DeltaAttention op = prepare(layer);
      const int end = start + 1 + accepted;
      for (int token = 0; token < end; ++token) input(op, DeltaForm::kRecurrent, {token, token + 1}, 1);
      const Grid plain = bench().download(op.out.row_range({start, end}));

      input(op, DeltaForm::kRecurrent, {0, start}, 2);
      const Segments segments = input(op, DeltaForm::kTentative, {start, start + 8}, 2);
      device().run(FoldRecords{
          segments, bench().upload<VerifyResult>({kVerifyFailed, make_verify_result(accepted, 5)}).data, op.memory});

      const Grid out = bench().download(op.out);
      EXPECT_TRUE(matches(rows_of(out, {start, start + 8}), rows_of(expected, {start, start + 8}), 1e-4));
      EXPECT_EQ(rows_of(out, {start, end}).values, plain.values);
      EXPECT_TRUE(memory_of(op.memory, 1) == memory_of(op.memory, 2)) << start << ", " << accepted;
    }
  }
}

DSPARK_ON_EACH_KERNEL_SET(DeltaAttentionOp);

}  // namespace
}  // namespace dspark::test
