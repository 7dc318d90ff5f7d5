#include "runtime/engine/graph_cache.h"

#include <gmock/gmock.h>

#include "kernels/devices.h"

namespace dspark::test {
namespace {

TEST(SizeBuckets, PadAnyBatchByAtMostAHalf) {
  const std::vector<int> buckets = size_buckets(1000);
  for (int requests = 1; requests <= 1000; ++requests) {
    EXPECT_LE(*std::ranges::lower_bound(buckets, requests), std::max(8, requests * 3 / 2));
  }
  EXPECT_THAT(size_buckets(13), testing::ElementsAre(1, 2, 4, 8, 12, 13));
}

TEST(GraphCache, LaunchesTheLeastShapeThatFitsAndRowsDoNotWidenTheBatch) {
  const auto device = make_cpu_device(1);
  const std::vector<PassShape> shapes{{false, 4, 0}, {false, 4, 16}, {false, 4, 32}, {false, 8, 64}, {true, 2, 8}};
  PassShape launched;
  GraphCache graphs;
  graphs.capture(*device, shapes, [&](PassShape shape) { launched = shape; });
  EXPECT_EQ(graphs.fitting({false, 3, 0}), shapes[0]);
  EXPECT_EQ(graphs.fitting({false, 3, 17}), shapes[2]);
  EXPECT_EQ(graphs.fitting({true, 1, 1}), shapes[4]);
  for (const PassShape needed : {PassShape{false, 3, 33}, {false, 9, 0}, {true, 3, 0}})
    EXPECT_EQ(graphs.fitting(needed), std::nullopt);
  graphs.launch(shapes[1]);
  EXPECT_EQ(launched, shapes[1]);
}

}  // namespace
}  // namespace dspark::test
