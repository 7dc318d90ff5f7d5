#include "kernels/ops/elementwise.h"

#include <algorithm>
#include <cmath>

#include "kernels/ops/linear.h"
#include "tests/kernels/kernel_test.h"

namespace dspark::test {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

class ElementwiseOps : public KernelTest {
 protected:
  template <class Op, class Function>
  testing::AssertionResult computes(const Function& function) {
    Grid values = Grid::noise(3, 2056, 1);
    const Grid other = Grid::noise(3, 2056, 2, 40);
    const Op op{{bench().upload(values), bench().upload(other)}};
    device().run(op);
    std::ranges::transform(values.values, other.values, values.values.begin(), function);
    return matches(bench().download(op.values), values, 1e-6);
  }
};

TEST_P(ElementwiseOps, Add) { EXPECT_TRUE(computes<Add>(std::plus())); }

TEST_P(ElementwiseOps, SigmoidGate) {
  EXPECT_TRUE(computes<SigmoidGate>([](double value, double gate) { return value * logistic(gate); }));
}

TEST_P(ElementwiseOps, SituCapsEachLinearFactor) {
  // The identity, so that the gate meets the input itself.
  constexpr int kWidth = 32;
  Grid identity(2 * kWidth, 2 * kWidth);
  for (int i = 0; i < identity.rows; ++i) identity.at(i, i) = 1;
  const Grid in = Grid::noise(5, 2 * kWidth, 1, 20);
  for (const GateFunction gate : {GateFunction{4, 25}, {1, 0}}) {
    const GatedLinear op{.in = bench().upload(in),
                         .weight = {bench().upload(identity).data, 2 * kWidth, 2 * kWidth},
                         .out = bench().poisoned(5, kWidth),
                         .scratch = bench().poisoned(5, 2 * kWidth),
                         .gate = gate};
    device().run(op);
    Grid expected(5, kWidth);
    for (int i = 0; i < 5 * kWidth; ++i) {
      const double a = in.at(i / kWidth, i % kWidth);
      const double b = in.at(i / kWidth, kWidth + i % kWidth);
      expected.values[i] = gate.gate_limit * std::tanh(a / gate.gate_limit) * logistic(a) *
                           (gate.up_limit == 0 ? b : gate.up_limit * std::tanh(b / gate.up_limit));
    }
    EXPECT_TRUE(matches(bench().download(op.out), expected, 1e-5));
  }
}

DSPARK_ON_EACH_KERNEL_SET(ElementwiseOps);

}  // namespace
}  // namespace dspark::test
