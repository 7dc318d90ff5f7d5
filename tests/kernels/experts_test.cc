#include "kernels/ops/experts.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/ops/linear.h"
#include "tests/kernels/kernel_test.h"

namespace dspark::test {
namespace {

constexpr int kRows = 37;
constexpr int kPaddingRow = 4;
constexpr int kWidth = 72;
constexpr int kExperts = 45;
constexpr int kChoices = 5;
constexpr Range kOwn{11, 30};

class ExpertOps : public KernelTest {
 protected:
  Route route(bool normalise = true) {
    std::vector<int32_t> slots(kRows, 0);
    slots[kPaddingRow] = kNoSlot;
    Arena& arena = bench().arena();
    const Route op{.rows = {.count = kRows, .slots = bench().upload(slots).data},
                   .in = bench().upload(in),
                   .router = bench().upload(router),
                   .bias = bench().upload(std::vector<float>(bias.values.begin(), bias.values.end())).data,
                   .normalise = normalise,
                   .scale = 2.5,
                   .experts = kOwn,
                   .scores = arena.matrix<float>(kRows, router.rows),
                   .choices = arena.matrix<Choice>(kRows, per_row),
                   .starts = arena.array<int32_t>(kOwn.size() + 1)};
    device().run(op);
    return op;
  }

  Matrix<Bf16> dispatch(const Route& op) {
    const Matrix<Bf16> out = bench().poisoned(kRows * kChoices, kWidth);
    device().run(DispatchRows{op.choices, op.in, out});
    return out;
  }

  double score(int row, int expert) const { return 1 / (1 + std::exp(-dot(in.row(row), router.row(expert)))); }

  std::vector<int> chosen(int row) const {
    std::vector<int> experts(router.rows);
    std::iota(experts.begin(), experts.end(), 0);
    std::ranges::stable_sort(experts, {}, [&](int expert) { return -score(row, expert) - bias.at(0, expert); });
    experts.resize(per_row);
    return experts;
  }

  double weight(int row, int expert, bool normalise = true) const {
    double sum = 0;
    for (const int other : chosen(row)) sum += score(row, other);
    return 2.5 * score(row, expert) / (normalise ? sum : 1);
  }

  Grid in = Grid::noise(kRows, kWidth, 1);
  Grid router = Grid::noise(kExperts, kWidth, 2, 0.1);
  Grid bias = Grid::noise(1, kExperts, 3, 0.2);
  int per_row = kChoices;
};

TEST_P(ExpertOps, ChoosesWithTheBiasAndWeightsWithoutIt) {
  for (const bool normalise : {true, false}) {
    const std::vector<Choice> choices = bench().read(route(normalise).choices);
    for (int i = 0; i < kRows * kChoices; ++i) {
      const int row = i / kChoices;
      ASSERT_EQ(choices[i].expert, chosen(row)[i % kChoices]) << row;
      EXPECT_NEAR(choices[i].weight, weight(row, choices[i].expert, normalise), 1e-5);
    }
  }
}

TEST_P(ExpertOps, ChoosesAmongAsManyAsKimiK3Has) {
  router = Grid::noise(896, kWidth, 2, 0.1);
  bias = Grid::noise(1, 896, 3, 0.2);
  per_row = 16;
  const std::vector<Choice> choices = bench().read(route().choices);
  for (int row = 0; row < kRows; ++row) {
    for (int i = 0; const int expert : chosen(row)) EXPECT_EQ(choices[row * per_row + i++].expert, expert) << row;
  }
}

TEST_P(ExpertOps, BreaksATieTowardsTheLowestId) {
  router = Grid(kExperts, kWidth);
  bias = Grid(1, kExperts);
  const std::vector<Choice> choices = bench().read(route().choices);
  for (int i = 0; i < kChoices; ++i) EXPECT_EQ(choices[i].expert, i);
}

TEST_P(ExpertOps, SortsThisRanksChoicesByExpertAndLeavesOutPadding) {
  std::fill_n(&in.at(kPaddingRow, 0), kWidth, 0);
  std::vector<int32_t> starts{0};
  Grid sorted(kRows * kChoices, kWidth, NAN);
  int place = 0;
  for (int expert = kOwn.begin; expert < kOwn.end; ++expert) {
    for (int row = 0; row < kRows; ++row) {
      if (row != kPaddingRow && std::ranges::count(chosen(row), expert) > 0) {
        std::ranges::copy(in.row(row), &sorted.at(place++, 0));
      }
    }
    starts.push_back(place);
  }
  const Route op = route();
  EXPECT_EQ(bench().read(Matrix<int32_t>{op.starts, 1, kOwn.size() + 1}), starts);
  EXPECT_TRUE(matches(bench().download(dispatch(op)), sorted, 0));
}

TEST_P(ExpertOps, CombinesWhatEachChosenExpertMadeOfARow) {
  constexpr int kOutputs = 136;
  const Grid experts = Grid::noise(kOwn.size() * kOutputs, kWidth, 4);
  Grid expected(kRows, kOutputs);
  for (int row = 0; row < kRows; ++row) {
    for (const int expert : chosen(row)) {
      if (row == kPaddingRow || !kOwn.contains(expert)) continue;
      for (int i = 0; i < kOutputs; ++i) {
        const double product = dot(in.row(row), experts.row((expert - kOwn.begin) * kOutputs + i));
        expected.at(row, i) += weight(row, expert) * product;
      }
    }
  }
  std::fill_n(&in.at(kPaddingRow, 0), kWidth, NAN);

  const Route op = route();
  const Matrix<Bf16> products = bench().poisoned(kRows * kChoices, kOutputs);
  const Matrix<Bf16> out = bench().poisoned(kRows, kOutputs);
  const Weight weight{bench().upload(experts).data, kOutputs, kWidth, kOwn.size()};
  device().run(Linear{dispatch(op), weight, products, {op.starts}});
  device().run(CombineExperts{op.choices, products, out});
  // Products of up to 32 are rounded by up to 1/16, and their weights sum to 2.5.
  EXPECT_TRUE(matches(bench().download(out), expected, 2.5 / 16));
}

DSPARK_ON_EACH_KERNEL_SET(ExpertOps);

}  // namespace
}  // namespace dspark::test
