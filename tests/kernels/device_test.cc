#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/ops/elementwise.h"
#include "kernels/ops/embed.h"
#include "kernels/ops/overlap.h"
#include "tests/kernels/kernel_test.h"

namespace dspark::test {
namespace {

using AnyDevice = KernelTest;

TEST_P(AnyDevice, AllocatesZerosAlsoWhereMemoryIsUsedAgain) {
  for (const int cols : {8, 1 << 20, (1 << 21) + 8, (1 << 21) + 8, 1 << 20, (1 << 20) + 8, 8}) {
    Arena arena(device());
    const Matrix<Bf16> matrix = arena.matrix<Bf16>(1, cols);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(matrix.data) % 64, 0);
    EXPECT_EQ(std::ranges::count(bench().download(matrix).values, 0), cols);
    device().fill({.out = matrix});
    device().wait();
  }
}

TEST_P(AnyDevice, ReplaysAGraphOnInputsThatWerePatchedInStreamOrder) {
  const Grid table = Grid::noise(8, 24, 1);
  const Matrix<int32_t> tokens = bench().upload(std::vector{98, 99, 100, 101, 102, 103, 104, 105});
  const Embed embed{tokens.data, bench().upload(table), {100, 105}, bench().poisoned(8, 24)};
  const Work graph = device().capture_graph([&] { device().run(embed); });
  graph();
  device().patch(tokens.data, {{{0, 104}, {1, 104}, {2, 104}, {3, 104}}});
  graph();
  device().patch(tokens.data, {{{0, 100}}});

  // Four new tokens, then the old 102 to 105, of which the last is another rank's.
  Grid expected(8, 24);
  for (int r = 0; r < 7; ++r) std::ranges::copy(table.row(r < 4 ? 4 : r - 2), &expected.at(r, 0));
  EXPECT_EQ(bench().download(embed.out).values, expected.values);
}

// Each step reads the one before, on the other stream, so a missing wait would meet stale values. The long side varies.
TEST_P(AnyDevice, OverlapsWorkToTheSameBitsInAndOutOfARecording) {
  constexpr int kWidth = 1024;
  const auto noise = [&](int rows, uint64_t seed) {
    const Matrix<Bf16> matrix = bench().arena().matrix<Bf16>(rows, kWidth);
    device().fill({.out = matrix, .seed = seed, .deviation = 1.0F / 32});
    return matrix;
  };
  const Weight square{noise(kWidth, 1).data, kWidth, kWidth};
  for (const int rows : {8, 160}) {
    const Matrix<Bf16> values = noise(rows, 2);
    const Matrix<Bf16> between = noise(rows, 3);
    const Matrix<Bf16> aside = noise(rows, 4);
    const Matrix<Bf16> main = noise(rows, 5);
    const std::array<Linear, 2> gemms{Linear{values, square, between}, Linear{between, square, aside}};
    const auto steps = [&](bool overlap) {
      device().fill({.out = values});
      for (const int repeats : {1, 4}) {
        const Work work = [&] {
          for (int i = 0; i < repeats; ++i) device().run(Linear{values, square, main});
        };
        if (overlap) {
          device().run(Overlap{gemms, work});
        } else {
          for (const Linear& gemm : gemms) device().run(gemm);
          work();
        }
        device().run(Add{{values, aside}});
        device().run(Add{{values, main}});
      }
    };
    steps(false);
    const std::vector<Bf16> in_turn = bench().read(values);
    for (const Work& overlapped : {device().capture_graph([&] { steps(true); }), Work([&] { steps(true); })}) {
      overlapped();
      EXPECT_TRUE(bench().read(values) == in_turn) << rows;
    }
  }
}

TEST_P(AnyDevice, FillsNoiseOfTheAskedMeanAndDeviation) {
  const Matrix<Bf16> out = bench().poisoned(100, 1000);
  device().fill({.out = out, .seed = 1, .mean = 1, .deviation = 0.5F});
  const std::vector<double> values = bench().download(out).values;
  const double mean = std::reduce(values.begin(), values.end()) / 1e5;
  EXPECT_NEAR(mean, 1, 0.01);
  EXPECT_NEAR(std::sqrt(dot(values, values) / 1e5 - mean * mean), 0.5, 0.01);
}

DSPARK_ON_EACH_KERNEL_SET(AnyDevice);

}  // namespace
}  // namespace dspark::test
