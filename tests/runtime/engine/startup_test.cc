#include "runtime/engine/startup.h"

#include <gmock/gmock.h>

#include "tests/support/refusal.h"

namespace dspark::test {
namespace {

using testing::ElementsAre;

TEST(MemoryBudget, ShrinksDefaultCachesToOneSizeButNeverBelowTheirLeast) {
  SoloCommunicator world;
  const auto rank = open_rank({.device = DeviceKind::kCpu}, {1, 8}, world);
  const RuntimeOptions large{.wanted_cache_tokens = 1 << 20, .least_cache_tokens = 256};
  const RuntimeOptions small{.wanted_cache_tokens = 128};
  const auto pages = [&](int64_t bytes_per_token) {
    return agree_on_pages(
        std::array<MemoryDemand, 3>{{{&large, {}, bytes_per_token}, {&large, {}, 1}, {&small, {}, 1}}}, *rank);
  };
  EXPECT_THAT(pages(1), ElementsAre(1 << 14, 1 << 14, 2));

  const int64_t free = rank->device().free_bytes();
  const std::vector<int> shrunk = pages(free / 6400);
  EXPECT_THAT(shrunk, ElementsAre(testing::AllOf(testing::Gt(4), testing::Le(110)), shrunk[0], 2));
  EXPECT_THAT([&] { pages(free / 128); }, refuses_with("for 256 cache tokens"));
}

}  // namespace
}  // namespace dspark::test
