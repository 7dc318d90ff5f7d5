#include <gtest/gtest.h>

#include <algorithm>

#include "runtime/engine/round_plan.h"

namespace dspark::test {
namespace {

TEST(RoundShapes, EachBucketHasNoneHalfAndAllOfItsRowsWithinTheLimit) {
  const std::vector<RoundShape> expected{{0, 1}, {4, 1}, {8, 1}, {0, 2}, {8, 2}, {12, 2}, {0, 3}, {12, 3}};
  EXPECT_EQ(round_shapes(3, 7, 12), expected);
}

TEST(RoundShapes, EveryRoundFitsWithLittlePadding) {
  const std::vector<RoundShape> shapes = round_shapes(1000, 7, 8000);
  for (int requests = 1; requests <= 1000; ++requests) {
    const RoundShape shape = fitting_shape(shapes, {8 * requests, requests}).value_or(RoundShape{});
    EXPECT_GE(shape.context_rows, 8 * requests);
    EXPECT_GE(shape.requests, requests);
    EXPECT_LE(shape.requests, std::max(8, requests * 3 / 2));
  }
}

TEST(RoundShapes, TheLeastFitsAndContextRowsDoNotWidenTheBatch) {
  const std::vector<RoundShape> shapes = round_shapes(16, 7, 2048);
  EXPECT_EQ(fitting_shape(shapes, {0, 3}), (RoundShape{0, 4}));
  EXPECT_EQ(fitting_shape(shapes, {16, 3}), (RoundShape{16, 4}));
  EXPECT_EQ(fitting_shape(shapes, {17, 3}), (RoundShape{32, 4}));
  EXPECT_EQ(fitting_shape(shapes, {33, 3}), std::nullopt);
  EXPECT_EQ(fitting_shape(shapes, {0, 17}), std::nullopt);
}

}  // namespace
}  // namespace dspark::test
