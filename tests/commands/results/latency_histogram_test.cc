#include "commands/results/latency_histogram.h"

#include <gtest/gtest.h>

namespace dspark {
namespace {

TEST(LatencyHistogram, GivesPercentilesWithinHalfAPercent) {
  LatencyHistogram histogram;
  for (int i = 1; i <= 998; ++i) histogram.add(Seconds(i * 1e-4), 1);
  histogram.add(Seconds(0), 1);
  histogram.add(Seconds(1e9), 1);
  EXPECT_NEAR(histogram.quantile_ms(0.5), 49.9, 49.9 * 0.005);
  EXPECT_NEAR(histogram.quantile_ms(0.99), 98.9, 98.9 * 0.005);
  EXPECT_GT(histogram.quantile_ms(1), 3.6e6);
}

TEST(LatencyHistogram, OfRequestsAddUpToThatOfTheirSteps) {
  LatencyHistogram all;
  for (int request = 0; request < 3; ++request) {
    LatencyHistogram own;
    own.add(Seconds(1), 3);
    if (request == 0) own.add(Seconds(2), 1);
    all.add(own);
  }
  EXPECT_DOUBLE_EQ(all.count(), 2);
  EXPECT_EQ(all.requests, 4);
  EXPECT_NEAR(all.quantile_ms(0.5), 1000, 5);
  EXPECT_NEAR(all.quantile_ms(0.51), 2000, 10);
}

}  // namespace
}  // namespace dspark
