#include "runtime/engine/page_table.h"

#include <gmock/gmock.h>

#include <map>

namespace dspark::test {
namespace {

constexpr int kBlockRows = 8;

std::vector<int32_t> pages_of(const CachedSequence& sequence) {
  std::vector<int32_t> pages;
  for (const PageTable& table : sequence.tables) pages.insert(pages.end(), table.pages.begin(), table.pages.end());
  return pages;
}

TEST(PageDemand, GrowsWithTheContextAndItsBlockUnlessEveryTableHasAWindow) {
  const PageDemand full{{kNoWindow}, kBlockRows};
  EXPECT_EQ(full.footprint(56), 64);
  EXPECT_EQ(full.footprint(57), 128);
  EXPECT_EQ(full.footprint(1 << 20), (1 << 20) + 64);

  const PageDemand windowed{{2048}, kBlockRows};
  EXPECT_EQ(windowed.footprint(57), 128);
  EXPECT_EQ(windowed.footprint(8192), 2048 + 128);
  EXPECT_EQ(windowed.footprint(1 << 20), 2048 + 128);

  // Two rings of 2 pages and a table of 100 take 34 2/3 pages each.
  EXPECT_EQ((PageDemand{{20, 20, kNoWindow}, kBlockRows}.footprint(6400 - kBlockRows)), 35 * 64);
}

// Each slot remembers the last position that was written to it, the block's temporary rows included.
TEST(PagePool, KeepsEveryRowOfAWindowWhileItsRingGrowsAndLaps) {
  for (const int window : {1, 56, 57, 64, 65, 120, 121, 200}) {
    PagePool pool(5, {{window}, kBlockRows});
    CachedSequence sequence;
    std::map<int32_t, int> position_in;
    for (int round = 0; sequence.length < 1500; ++round) {
      const int before = sequence.length;
      const int length = before + (round % 50 == 49 ? 333 : 1 + round % 7);
      ASSERT_TRUE(pool.grow(sequence, length));
      sequence.length = length;
      const PageTable& table = sequence.tables.at(0);
      for (int position = before; position < length; ++position)
        position_in[sequence.context_slot(0, position)] = position;
      for (int row = 0; row < kBlockRows; ++row) position_in[table.slot(length + row)] = length + row;

      const int first = table.first_page(length) * kPageSize;
      ASSERT_LE(first, std::max(length - window, 0));
      for (int position = first; position < length + kBlockRows; ++position) {
        ASSERT_EQ(position_in[table.slot(position)], position) << "window " << window << ", length " << length;
      }
      if (first > 0) {
        ASSERT_EQ(sequence.context_slot(0, first - 1), kNoSlot);
      }
    }
  }
}

TEST(PagePool, GivesAnyPageToAnyTableButNoneTwice) {
  PagePool pool(4, {{20, kNoWindow}, kBlockRows});
  CachedSequence sequence;
  const int longest = 6 * kPageSize - kBlockRows;
  ASSERT_TRUE(pool.grow(sequence, longest));
  EXPECT_THAT(pages_of(sequence), testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_EQ(sequence.tables[0].pages.size(), 2);
  EXPECT_EQ(pool.room(sequence), longest);
  EXPECT_EQ(pool.free_tokens(), 0);
}

TEST(PagePool, ChangesNothingWhenOneTableCannotGrow) {
  PagePool pool(2, {{20, kNoWindow}, kBlockRows});
  CachedSequence sequence;
  ASSERT_TRUE(pool.grow(sequence, 1));
  const std::vector<int32_t> held = pages_of(sequence);
  EXPECT_FALSE(pool.grow(sequence, 2 * kPageSize));
  EXPECT_EQ(pages_of(sequence), held);
  EXPECT_EQ(pool.free_tokens(), kPageSize);
}

TEST(PagePool, HasRoomForAnyContextInAWholeRingAndTakesItBack) {
  PagePool pool(3, {{100}, kBlockRows});
  CachedSequence first;
  ASSERT_TRUE(pool.grow(first, 100));
  EXPECT_EQ(pool.room(first), 2 * kPageSize - kBlockRows);
  ASSERT_TRUE(pool.grow(first, 1 << 20));
  EXPECT_EQ(pool.room(first), kNoWindow);

  CachedSequence second;
  EXPECT_FALSE(pool.grow(second, 0));
  pool.release(first);
  EXPECT_EQ(pool.free_tokens(), 3 * kPageSize);
  EXPECT_TRUE(pool.grow(second, 1 << 20));
}

}  // namespace
}  // namespace dspark::test
