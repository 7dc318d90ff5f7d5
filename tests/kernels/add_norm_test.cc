#include "kernels/ops/add_norm.h"

#include <algorithm>

#include "tests/kernels/kernel_test.h"

namespace dspark::test {
namespace {

constexpr float kEpsilon = 0.25F;  // large enough to matter

class AddNormOp : public KernelTest {
 protected:
  static Grid normed(const Grid& x, const Grid& weight, int width) {
    Grid out(x.rows, x.cols);
    for (int r = 0; r < x.rows; ++r)
      std::ranges::copy(rms_norm(x.row(r), weight.row(0), width, kEpsilon), &out.at(r, 0));
    return out;
  }
};

TEST_P(AddNormOp, NormsTheResidualBeforeRoundingIt) {
  for (const int width : {8, 200, 264, 7168, 8200, kMaxNormWidth}) {
    const Grid sum = Grid::noise(3, width, 1);
    const Grid weight = Grid::noise(1, width, 2);
    Grid total = Grid::noise(3, width, 3);
    const Matrix<Bf16> residual = bench().upload(total);
    const Matrix<Bf16> out = bench().poisoned(3, width);
    device().run(AddNorm{bench().upload(sum),
                         {.residual = residual, .norm = {bench().upload(weight).data, width, kEpsilon}, .out = out}});

    std::ranges::transform(total.values, sum.values, total.values.begin(), std::plus());
    EXPECT_TRUE(matches(bench().download(residual), total)) << width;
    EXPECT_TRUE(matches(bench().download(out), normed(total, weight, width), 1e-5)) << width;
  }
}

TEST_P(AddNormOp, StartsAResidualWithoutReadingIt) {
  const Grid sum = Grid::noise(2, 72, 1);
  const Grid weight = Grid::noise(1, 72, 2);
  const Epilogue epilogue{.residual = bench().poisoned(2, 72),
                          .starts_residual = true,
                          .norm = {bench().upload(weight).data, 72, kEpsilon},
                          .out = bench().poisoned(2, 72)};
  device().run(AddNorm{bench().upload(sum), epilogue});
  EXPECT_EQ(bench().download(epilogue.residual).values, sum.values);
  EXPECT_TRUE(matches(bench().download(epilogue.out), normed(sum, weight, 72), 1e-5));
}

TEST_P(AddNormOp, LeavesPaddingOutOfTheMeanAndWorksInPlace) {
  Grid x = Grid::noise(1, 16, 1);
  std::fill(x.values.begin() + 9, x.values.end(), 0);
  const Grid weight = Grid::noise(1, 16, 2);
  const Matrix<Bf16> values = bench().upload(x);
  device().run(AddNorm{values, {.norm = {bench().upload(weight).data, 9, kEpsilon}, .out = values}});
  EXPECT_TRUE(matches(bench().download(values), normed(x, weight, 9), 1e-5));
}

DSPARK_ON_EACH_KERNEL_SET(AddNormOp);

}  // namespace
}  // namespace dspark::test
