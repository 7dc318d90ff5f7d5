#include <cmath>

#include "tests/kernels/kernel_test.h"

namespace dspark::test {
namespace {

/// Sums of fp32 products of unit size are this close.
constexpr double kSumSlack = 1e-4;

class LinearOp : public KernelTest {
 protected:
  /// Each group reads the start of `in_block` columns, or all share the input if that is 0, and writes the start of
  /// `out_block`.
  void check(int rows, int outputs, int inputs, int groups = 1, int in_block = 0, int out_block = 0) {
    SCOPED_TRACE(testing::Message() << rows << " rows, " << groups << " x " << outputs << " x " << inputs);
    out_block = std::max(out_block, outputs);
    const Grid in = Grid::noise(rows, in_block != 0 ? groups * in_block : inputs, 1);
    const Grid weight = Grid::noise(groups * outputs, inputs, 2, 1 / std::sqrt(inputs));
    // The row past the end must stay as it is.
    Grid expected(rows + 1, groups * out_block, NAN);
    for (int r = 0; r < rows; ++r) {
      for (int w = 0; w < weight.rows; ++w) {
        const int group = w / outputs;
        expected.at(r, group * out_block + w % outputs) = dot(weight.row(w), in.row(r).subspan(group * in_block));
      }
    }
    const Matrix<Bf16> out = bench().poisoned(expected.rows, expected.cols);
    device().run(
        Linear{bench().upload(in), {bench().upload(weight).data, outputs, inputs, groups}, out.first_rows(rows)});
    EXPECT_TRUE(matches(bench().download(out), expected, kSumSlack));
  }
};

TEST_P(LinearOp, TakesAnyNumberOfRows) {
  for (const int rows : {1, 7, 8, 9, 16, 17, 33, 56, 65, 128, 129, 256, 448, 600}) check(rows, 136, 200);
}

TEST_P(LinearOp, TakesNarrowAndUnevenMatrices) {
  for (const int rows : {5, 40}) {
    check(rows, 8, 8);
    check(rows, 1016, 24);
    check(rows, 24, 1096);
  }
}

TEST_P(LinearOp, SumsLongRowsThatBlocksShare) {
  for (const int rows : {7, 56, 200}) {
    check(rows, 264, 7168);
    check(rows, 136, 1000);
  }
}

TEST_P(LinearOp, StreamsLargeMatricesPastFewRows) {
  for (const int rows : {4, 14}) check(rows, 1160, 4104);
  check(7, 512, 128, 72, 192, 576);
  for (const int rows : {7, 33}) check(rows, 136, 32'008);
}

TEST_P(LinearOp, GivesEachGroupItsOwnColumns) {
  for (const int rows : {7, 56, 600}) {
    check(rows, 512, 128, 3, 192, 576);
    check(rows, 56, 40, 5, 40);
  }
}

TEST_P(LinearOp, LetsGroupsShareAnInput) {
  for (const int rows : {4, 32, 600}) check(rows, 56, 200, 3);
}

TEST_P(LinearOp, ReadsOnlyItsColumnsOfAWiderInput) {
  for (const int rows : {7, 600}) {
    const Grid in = Grid::noise(rows, 40, 1);
    const Grid weight = Grid::noise(16, 40, 2, 0.2);
    const Matrix<Bf16> wide = bench().poisoned(rows, 128).columns({24, 64});
    bench().write(wide, in);
    const Matrix<Bf16> out = bench().poisoned(rows, 16);
    device().run(Linear{wide, {bench().upload(weight).data, 16, 40}, out});

    Grid expected(rows, 16);
    for (int i = 0; i < rows * 16; ++i) expected.values[i] = dot(in.row(i / 16), weight.row(i % 16));
    EXPECT_TRUE(matches(bench().download(out), expected, kSumSlack));
  }
}

TEST_P(LinearOp, GatesOneHalfWithTheOther) {
  for (const auto& [rows, outputs, inputs] :
       {std::tuple{7, 168, 200}, {14, 8, 2048}, {7, 584, 4104}, {56, 192, 1024}, {448, 72, 64}, {600, 72, 64}}) {
    const Grid in = Grid::noise(rows, inputs, 1);
    const Grid weight = Grid::noise(2 * outputs, inputs, 2, 1 / std::sqrt(inputs));
    const Matrix<Bf16> out = bench().poisoned(rows, outputs);
    device().run(GatedLinear{bench().upload(in),
                             {bench().upload(weight).data, 2 * outputs, inputs},
                             out,
                             bench().poisoned(rows, 2 * outputs)});

    const Grid actual = bench().download(out);
    for (int i = 0; i < rows * outputs; ++i) {
      const double gate = dot(in.row(i / outputs), weight.row(i % outputs));
      const double up = dot(in.row(i / outputs), weight.row(outputs + i % outputs));
      // The gate, the up value and the result may each be rounded; silu's slope is at most 1.1.
      ASSERT_NEAR(actual.values[i], gate / (1 + std::exp(-gate)) * up, std::abs(gate * up) * 3.1 * 0x1p-8 + kSumSlack)
          << rows << " rows, value " << i;
    }
  }
}

DSPARK_ON_EACH_KERNEL_SET(LinearOp);

}  // namespace
}  // namespace dspark::test
