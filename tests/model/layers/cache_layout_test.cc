#include "model/layers/cache_layout.h"

#include <gmock/gmock.h>

namespace dspark::test {
namespace {

using testing::ElementsAre;

constexpr AttentionMask kFull{};
constexpr AttentionMask kNear{.context_window = 20};

CacheLayout layout_of(const std::vector<AttentionMask>& masks) {
  std::vector<CacheLayout::Layer> layers;
  layers.reserve(masks.size());
  for (const AttentionMask& mask : masks) layers.push_back({static_cast<int>(layers.size()), mask});
  return CacheLayout(layers);
}

std::vector<int> places(const CacheLayout& layout) {
  std::vector<int> all(layout.layers().size());
  for (int index = 0; index < std::ssize(all); ++index) all[index] = layout.place_of(index);
  return all;
}

TEST(CacheLayout, HasOneTableWhereAllLayersReachEquallyFar) {
  const CacheLayout full = layout_of({kFull, {.causal = true}, kFull});
  EXPECT_THAT(full.windows(), ElementsAre(kNoWindow));
  EXPECT_EQ(full.layers_per_page(), 3);
  EXPECT_THAT(places(full), ElementsAre(0, 1, 2));
  // A sliding window counts the row itself.
  EXPECT_THAT(layout_of({kNear, {.sliding_window = 21}, {.context_window = 20, .sliding_window = 90}}).windows(),
              ElementsAre(20));
}

TEST(CacheLayout, CutsUnequalGroupsIntoTablesOfOneSizeWithTheFurthestLast) {
  const CacheLayout pairs = layout_of({kFull, kNear, kNear, kFull, kNear, kNear});
  EXPECT_THAT(pairs.windows(), ElementsAre(20, 20, kNoWindow));
  EXPECT_EQ(pairs.layers_per_page(), 2);
  EXPECT_THAT(places(pairs), ElementsAre(4, 0, 1, 5, 2, 3));

  const CacheLayout singles = layout_of({kFull, {.context_window = 50}, kFull, kNear});
  EXPECT_THAT(singles.windows(), ElementsAre(20, 50, kNoWindow, kNoWindow));
  EXPECT_EQ(singles.layers_per_page(), 1);
}

TEST(CacheLayout, FindsLayersByTheirIndexInTheModel) {
  const CacheLayout layout({{3, kFull}, {7, kNear}});
  EXPECT_EQ(layout.place_of(3), 1);
  EXPECT_EQ(layout.place_of(7), 0);
  EXPECT_EQ(layout.layers()[0].mask, kNear);
}

TEST(CacheLayout, HasATableEvenWithNoLayers) { EXPECT_THAT(layout_of({}).windows(), ElementsAre(kNoWindow)); }

}  // namespace
}  // namespace dspark::test
