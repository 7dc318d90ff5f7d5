#include "kernels/ops/linear.h"

#include <algorithm>
#include <cmath>

#include "kernels/random.h"
#include "tests/kernels/instruction_sets.h"
#include "tests/kernels/kernel_test.h"
#include "tests/support/quants.h"

namespace dspark::test {
namespace {

class LinearOp : public KernelTest {
 protected:
  static Grid product(const Grid& in, const Grid& weight) {
    Grid out(in.rows, weight.rows);
    for (int i = 0; i < out.rows * out.cols; ++i) out.values[i] = dot(in.row(i / out.cols), weight.row(i % out.cols));
    return out;
  }

  /// An operand of a GEMM with so many rows of a shared input, as the device multiplies it.
  Grid operand(Grid grid, WeightFormat format, int rows) {
    if (has_portable_kernels() && !device().batch_invariant() && format == WeightFormat::kFp8 &&
        rows > kMostRowsKeptQuantised) {
      for (double& value : grid.values) value = to_float(to_bf16(static_cast<float>(value)));
    }
    return grid;
  }

  /// The sums of `in`, which is the GEMM's input after any quantisation, or some of its `rows`.
  Grid sums_of(const Grid& in, const RandomWeight& weight, int rows) {
    return product(operand(in, weight.weight.format, rows), operand(weight.values, weight.weight.format, rows));
  }

  static Grid columns(const Grid& grid, int first, int count) {
    Grid part(grid.rows, count);
    for (int r = 0; r < grid.rows; ++r) std::ranges::copy(grid.row(r).subspan(first, count), &part.at(r, 0));
    return part;
  }

  /// In every format. Each group reads the start of `in_block` columns, or all share the input if that is 0, and
  /// writes the start of `out_block`.
  void check(int rows, int outputs, int inputs, int groups = 1, int in_block = 0, int out_block = 0) {
    out_block = std::max(out_block, outputs);
    const Grid in = Grid::noise(rows, in_block != 0 ? groups * in_block : inputs, 1);
    for (const WeightKind spec : kEveryWeightKind) {
      const RandomWeight weight(bench(), spec, outputs, inputs, groups);
      // The row past the end must stay as it is.
      Grid expected(rows + 1, groups * out_block, NAN);
      const int shared_rows = in.cols == inputs ? rows : 0;
      const Grid weights = operand(weight.values, spec.format, shared_rows);
      for (int group = 0; group < groups; ++group) {
        const Grid seen =
            operand(as_input_of(spec.format, columns(in, group * in_block, inputs)), spec.format, shared_rows);
        for (int i = 0; i < rows * outputs; ++i) {
          expected.at(i / outputs, group * out_block + i % outputs) =
              dot(seen.row(i / outputs), weights.row(group * outputs + i % outputs));
        }
      }
      const Matrix<Bf16> out = bench().poisoned(expected.rows, expected.cols);
      device().run(Linear{bench().upload(in), weight.weight, out.first_rows(rows)});
      EXPECT_TRUE(matches(bench().download(out), expected, sum_slack(spec.format)))
          << name_of(spec.format) << ", " << rows << " rows, " << groups << " x " << outputs << " x " << inputs;
    }
  }
};

TEST_P(LinearOp, TakesAnyNumberOfRows) {
  for (const int rows : {1, 7, 8, 9, 16, 17, 33, 56, 65, 84, 112, 128, 129, 168, 256, 448, 600}) check(rows, 136, 200);
}

TEST_P(LinearOp, TakesNarrowAndUnevenMatrices) {
  for (const int rows : {5, 40}) {
    check(rows, 8, 8);
    check(rows, 1016, 24);
    check(rows, 24, 1096);
  }
}

using CpuLinearOp = LinearOp;
INSTANTIATE_TEST_SUITE_P(On, CpuLinearOp, testing::Values("cpu"));

TEST_P(CpuLinearOp, TakesEveryInstructionSetThatTheCpuHas) {
  for_each_instruction_set([&] {
    for (const int rows : {1, 5, 14}) check(rows, 24, 296, 2, 304);
  });
}

TEST_P(LinearOp, SumsLongRowsThatBlocksShare) {
  for (const int rows : {1, 7, 16, 56, 200}) check(rows, 136, 1000);
  for (const int rows : {3, 7, 13, 56, 84}) check(rows, 264, 7168);
  check(200, 8, 7168);
}

// Small matrices take narrow tiles of tokens, to fill the GPU. Here the outputs fill it.
TEST_P(LinearOp, TakesTilesOfTwelveBlocks) {
  if (GetParam() != "cuda") GTEST_SKIP() << "only Hopper's kernels have tiles for this";
  check(84, 15'240, 520);
}

TEST_P(LinearOp, StreamsLargeMatricesPastFewRows) {
  check(14, 1160, 2056);
  check(7, 512, 128, 36, 192, 576);
  check(7, 136, 32'008);
}

TEST_P(LinearOp, GivesEachGroupItsOwnColumns) {
  for (const int rows : {7, 56, 600}) {
    check(rows, 512, 128, 3, 192, 576);
    check(rows, 512, 128, 1, 192, 576);
    check(rows, 56, 40, 5, 40);
  }
}

TEST_P(LinearOp, TakesThePublishedHeadsInAnyBatch) {
  for (const int rows : {7, 130, 200, 448}) {
    check(rows, 512, 128, 2, 192, 576);
    check(rows, 128, 512, 2, 512);
  }
}

// Hopper's widest tiles are used only if they fill the GPU. Here its clusters take one each and then two, over more
// steps than their rings hold, and the last tile is short both ways.
TEST_P(LinearOp, TakesALargeBatchOfManyOutputs) {
  if (GetParam() != "cuda") GTEST_SKIP() << "only Hopper's kernels have tiles for this";
  check(223, 16'520, 72);
  check(441, 15'240, 328);
  check(200, 12'040, 776);
  check(1016, 7400, 72);  // with 132 SMs, MXFP4's last 8 rows would cost a wave
}

// The quantised or widened operands then outgrow the scratch memory. A whole reference would take minutes, so the first
// and the last row stand for the rest.
TEST_P(LinearOp, TakesALongPromptInPieces) {
  if (GetParam() == "cpu") GTEST_SKIP() << "only a GPU has scratch memory";
  constexpr int kRows = 2100;
  constexpr WeightKind kFp8{WeightFormat::kFp8, true};
  // The last has too many inputs to be written out in bf16.
  for (const auto& [spec, outputs, inputs, rounded_rows] :
       {std::tuple{kFp8, 264, 65'536, kRows}, {{WeightFormat::kMxfp4}, 1800, 35'840, 0}, {kFp8, 8, 65'664, 0}}) {
    if (!has_portable_kernels() && spec.format == WeightFormat::kMxfp4) continue;  // Hopper reads it where it lies
    const Matrix<Bf16> in = bench().arena().matrix<Bf16>(kRows, inputs);
    device().fill(FillNoise{in});
    const RandomWeight weight(bench(), spec, outputs, inputs);
    const Matrix<Bf16> out = bench().poisoned(kRows, outputs);
    device().run(Linear{in, weight.weight, out});
    for (const Range row : {Range{0, 1}, Range{kRows - 1, kRows}}) {
      const Grid seen = as_input_of(spec.format, bench().download(in.row_range(row)));
      EXPECT_TRUE(
          matches(bench().download(out.row_range(row)), sums_of(seen, weight, rounded_rows), sum_slack(spec.format)))
          << name_of(spec.format) << ", " << inputs << " inputs, row " << row.begin;
    }
  }
}

TEST_P(LinearOp, TakesMoreTilesThanAGridHasRows) { check(1, 8, 8, 66'000); }

TEST_P(LinearOp, LetsGroupsShareAnInput) {
  for (const int rows : {4, 32, 600}) check(rows, 56, 200, 3);
}

// Groups with no row, one, and several tiles of them; and rows that no group has.
TEST_P(LinearOp, GivesEachRowTheGroupThatItIsRoutedTo) {
  const std::vector<int32_t> starts{0, 0, 1, 9, 9, 79, 82, 82};
  const int groups = static_cast<int>(starts.size()) - 1;
  for (const WeightKind spec : kEveryWeightKind) {
    for (const auto& [rows, inputs] : {std::pair{82, 200}, {90, 2056}, {600, 200}}) {
      const Grid in = Grid::noise(rows, inputs, 1);
      const RandomWeight weight(bench(), spec, 136, inputs, groups);
      const Grid all = product(as_input_of(spec.format, in), weight.values);
      Grid expected(rows, 136, NAN);
      for (int group = 0; group < groups; ++group) {
        for (int row = starts[group]; row < starts[group + 1]; ++row) {
          std::ranges::copy(all.row(row).subspan(group * 136, 136), &expected.at(row, 0));
        }
      }
      const Matrix<Bf16> out = bench().poisoned(rows, 136);
      device().run(Linear{bench().upload(in), weight.weight, out, {bench().upload(starts).data}});
      EXPECT_TRUE(matches(bench().download(out), expected, sum_slack(spec.format)))
          << name_of(spec.format) << ", " << rows << " rows";
    }
  }
}

TEST_P(LinearOp, ReadsOnlyItsColumnsOfAWiderInput) {
  for (const WeightKind spec : kEveryWeightKind) {
    for (const int rows : {7, 600}) {
      const Grid in = Grid::noise(rows, 40, 1);
      const RandomWeight weight(bench(), spec, 16, 40);
      const Matrix<Bf16> wide = bench().poisoned(rows, 256).columns({24, 64});
      bench().write(wide, in);
      const Matrix<Bf16> out = bench().poisoned(rows, 16);
      device().run(Linear{wide, weight.weight, out});
      EXPECT_TRUE(
          matches(bench().download(out), sums_of(as_input_of(spec.format, in), weight, rows), sum_slack(spec.format)));
    }
  }
}

TEST_P(LinearOp, ReadsOnlyItsRowsOfEachGroup) {
  const Grid in = Grid::noise(7, 264, 1);
  for (const WeightKind spec : kEveryWeightKind) {
    const RandomWeight weight(bench(), spec, 200, 264, 2);
    const Matrix<Bf16> out = bench().poisoned(7, 2 * 72);
    device().run(Linear{bench().upload(in), weight.weight.rows({128, 200}), out});
    const Grid all = product(as_input_of(spec.format, in), weight.values);
    for (int group = 0; group < 2; ++group) {
      EXPECT_TRUE(matches(bench().download(out.columns({72 * group, 72 * group + 72})),
                          columns(all, 200 * group + 128, 72), sum_slack(spec.format)));
    }
  }
}

// The quantised values' scales are not those that the GEMM would have chosen, and there is no bf16 input to fall back
// on.
TEST_P(LinearOp, TakesAQuantisedInputWithItsOwnScalesAndWritesBf16) {
  for (const bool invariant : {false, true}) {
    restart(invariant);
    for (const bool tiled : {true, false}) {
      const RandomWeight weight(bench(), {WeightFormat::kFp8, tiled}, 392, 648);
      for (const int rows : {1, 7, 33, 128, 601, 604}) {
        const Fp8Rows quants = upload_fp8(bench(), Grid::noise(rows, 648, 1), 3);
        const Matrix<Bf16> out = bench().poisoned(rows, 392);
        device().run(Linear{{Matrix<Bf16>{nullptr, rows, 648}, quants}, weight.weight, out});
        EXPECT_TRUE(matches(bench().download(out), sums_of(download_fp8(bench(), quants, 648), weight, rows),
                            sum_slack(WeightFormat::kFp8)))
            << rows << " rows";
      }
    }
  }
}

// The GPU folds the scale into a bf16 multiplication, whose range the largest accepted scale uses up.
TEST_P(LinearOp, TakesTinyAndTheLargestMxfp4Scales) {
  for (const int rows : {7, 56}) {
    const Grid in = Grid::noise(rows, 256, 1);
    for (const int largest : {60, kMaxMxfp4ScaleByte}) {
      RandomWeight weight(bench(), {WeightFormat::kMxfp4}, 136, 256);
      std::vector<uint8_t> exponents =
          bench().read<const uint8_t>({reinterpret_cast<const uint8_t*>(weight.weight.scales), 1,
                                       static_cast<int>(weight.weight.scale_words() * sizeof(ScaleWord))});
      const int shift = largest - std::ranges::max(exponents);
      for (uint8_t& exponent : exponents) exponent += shift;
      weight.weight.scales = reinterpret_cast<const ScaleWord*>(bench().upload(exponents).data);
      const Matrix<Bf16> out = bench().poisoned(rows, 136);
      device().run(Linear{bench().upload(in), weight.weight, out});

      Grid actual = bench().download(out);
      for (double& value : actual.values) value = std::ldexp(value, -shift);
      EXPECT_TRUE(matches(actual, product(in, weight.values), sum_slack(WeightFormat::kMxfp4)))
          << rows << " rows, scale byte " << largest;
    }
  }
}

TEST_P(LinearOp, GatesOneHalfWithTheOther) {
  for (const WeightKind spec : kEveryWeightKind) {
    for (const auto& [rows, outputs, inputs] : {std::tuple{7, 168, 200},
                                                {14, 8, 2048},
                                                {7, 328, 4104},
                                                {56, 192, 1024},
                                                {448, 72, 64},
                                                {600, 72, 64},
                                                {443, 3976, 72}}) {
      const Grid in = Grid::noise(rows, inputs, 1);
      const RandomWeight weight(bench(), spec, 2 * outputs, inputs);
      const Matrix<Bf16> out = bench().poisoned(rows, outputs);
      device().run(GatedLinear{bench().upload(in), weight.weight, out, bench().poisoned(rows, 2 * outputs)});

      const Grid actual = bench().download(out);
      const Grid sums = sums_of(as_input_of(spec.format, in), weight, rows);
      for (int i = 0; i < rows * outputs; ++i) {
        const double gate = sums.at(i / outputs, i % outputs);
        const double up = sums.at(i / outputs, outputs + i % outputs);
        // The gate, the up value and the result may each be rounded; silu's slope is at most 1.1.
        const double from_sums = spec.format == WeightFormat::kFp8 ? std::abs(gate) + 1.1 * std::abs(up) : 1;
        ASSERT_NEAR(actual.values[i], gate / (1 + std::exp(-gate)) * up,
                    std::abs(gate * up) * 3.1 * 0x1p-8 + from_sums * sum_slack(spec.format))
            << name_of(spec.format) << ", " << rows << " rows, value " << i;
      }
    }
  }
}

// Hopper's widest tiles round both halves first, so their plain GEMM stands for the sums.
TEST_P(LinearOp, GatesALargeBatchWithLimits) {
  if (GetParam() != "cuda") GTEST_SKIP() << "only Hopper's kernels have tiles for this";
  constexpr int kRows = 441;
  constexpr int kOutputs = 7624;
  const RandomWeight weight(bench(), {}, 2 * kOutputs, 72);
  const Linear plain{bench().upload(Grid::noise(kRows, 72, 1)), weight.weight, bench().poisoned(kRows, 2 * kOutputs)};
  const Matrix<Bf16> out = bench().poisoned(kRows, kOutputs);
  device().run(GatedLinear{plain.in, weight.weight, out, plain.out, {.gate_limit = 1, .up_limit = 2}});
  device().run(plain);

  const Grid sums = bench().download(plain.out);
  Grid expected(kRows, kOutputs);
  for (int i = 0; i < kRows * kOutputs; ++i) {
    const double gate = sums.at(i / kOutputs, i % kOutputs);
    const double up = sums.at(i / kOutputs, kOutputs + i % kOutputs);
    expected.values[i] = std::tanh(gate) / (1 + std::exp(-gate)) * 2 * std::tanh(up / 2);
  }
  EXPECT_TRUE(matches(bench().download(out), expected, sum_slack(WeightFormat::kBf16)));
}

TEST_P(LinearOp, GivesARowTheSameBitsInAnyBatchIfAsked) {
  restart(true);
  const Matrix<Bf16> in = bench().upload(Grid::noise(600, 3000, 1));
  for (const WeightKind spec : kEveryWeightKind) {
    const RandomWeight weight(bench(), spec, 144, 3000);
    const auto last_row_of = [&](int rows) {
      const Matrix<Bf16> out = bench().poisoned(rows, 144 + 72);
      const Matrix<Bf16> some = in.row_range({600 - rows, 600});
      device().run(Linear{some, weight.weight, out.columns({0, 144})});
      device().run(GatedLinear{some, weight.weight, out.columns({144, 216}), bench().poisoned(rows, 144)});
      return bench().read(out.row_range({rows - 1, rows}));
    };
    const std::vector<Bf16> alone = last_row_of(1);
    for (const int rows : {7, 14, 30, 56, 84, 128, 200, 600}) {
      EXPECT_TRUE(last_row_of(rows) == alone) << name_of(spec.format) << ", " << rows << " rows";
    }
  }
}

// The shapes for which Hopper has kernels that add in another order.
TEST_P(LinearOp, KeepsTheBitsOfARowAtTheSizesOfLargeBatches) {
  if (GetParam() != "cuda") GTEST_SKIP() << "only Hopper's kernels change at these sizes";
  restart(true);
  for (const auto& [spec, outputs, inputs, groups] :
       {std::tuple{WeightKind{}, 16'520, 520, 1}, {{WeightFormat::kFp8, true}, 128, 512, 64}}) {
    const RandomWeight weight(bench(), spec, outputs, inputs, groups);
    const Matrix<Bf16> in = bench().upload(Grid::noise(224, groups * inputs, 1));
    const auto first_rows_of = [&](int rows) {
      const Matrix<Bf16> out = bench().poisoned(rows, groups * outputs);
      device().run(Linear{in.first_rows(rows), weight.weight, out});
      return bench().read(out.first_rows(56));
    };
    EXPECT_TRUE(first_rows_of(224) == first_rows_of(56)) << name_of(spec.format);
  }
}

DSPARK_ON_EACH_KERNEL_SET(LinearOp);

}  // namespace
}  // namespace dspark::test
