#include "runtime/engine/page_pool.h"

#include <gmock/gmock.h>

#include <map>

namespace dspark::test {
namespace {

constexpr int kBlockRows = 8;

std::vector<int32_t> pages_of(const CachedSequence& sequence) {
  std::vector<int32_t> pages;
  for (const auto& table : sequence.pages) pages.insert(pages.end(), table.begin(), table.end());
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
    CachedSequence sequence = pool.open(0, {}).value();
    std::map<int32_t, int> position_in;
    for (int round = 0; sequence.length < 1500; ++round) {
      const int before = sequence.length;
      const int length = sequence.length += round % 50 == 49 ? 333 : 1 + round % 7;
      ASSERT_TRUE(pool.grow(sequence, length));
      PageTables map{.count = 1, .blocks = {.count = 5}, .holdings = &sequence.holding};
      map.tables[0] = {sequence.pages[0].data(), 0, static_cast<int>(sequence.pages[0].size()), window,
                       pool.demand().ring_pages(window)};
      for (int position = before; position < length; ++position)
        position_in[map.context_slot(0, 0, position, length)] = position;
      for (int row = 0; row < kBlockRows; ++row) position_in[map.slot(0, 0, length + row)] = length + row;

      const int first = first_page_within(window, length) * kPageSize;
      ASSERT_LE(first, std::max(length - window, 0));
      for (int position = first; position < length + kBlockRows; ++position) {
        ASSERT_EQ(position_in[map.slot(0, 0, position)], position) << "window " << window << ", length " << length;
      }
      if (first > 0) {
        ASSERT_EQ(map.context_slot(0, 0, first - 1, length), kNoSlot);
      }
    }
  }
}

TEST(PagePool, GivesAnyPageToAnyTableButNoneTwice) {
  PagePool pool(4, {{20, kNoWindow}, kBlockRows});
  const int longest = 6 * kPageSize - kBlockRows;
  const CachedSequence sequence = pool.open(longest, {}).value();
  EXPECT_THAT(pages_of(sequence), testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_EQ(sequence.pages[0].size(), 2);
  EXPECT_EQ(sequence.room(), longest);
  EXPECT_EQ(pool.free_tokens(), 0);
}

TEST(PagePool, ChangesNothingWhenOneTableCannotGrow) {
  PagePool pool(2, {{20, kNoWindow}, kBlockRows});
  CachedSequence sequence = pool.open(1, {}).value();
  const std::vector<int32_t> held = pages_of(sequence);
  EXPECT_FALSE(pool.grow(sequence, 2 * kPageSize));
  EXPECT_EQ(pages_of(sequence), held);
  EXPECT_EQ(pool.free_tokens(), kPageSize);
}

TEST(PagePool, HasRoomForAnyContextInAWholeRingAndTakesItBack) {
  PagePool pool(3, {{100}, kBlockRows});
  CachedSequence first = pool.open(100, {}).value();
  EXPECT_EQ(first.room(), 2 * kPageSize - kBlockRows);
  ASSERT_TRUE(pool.grow(first, 1 << 20));
  EXPECT_EQ(first.room(), kNoWindow);
  EXPECT_FALSE(pool.open(0, {}));
  pool.release(first);
  EXPECT_EQ(pool.free_tokens(), 3 * kPageSize);
  EXPECT_TRUE(pool.open(1 << 20, {}));
}

std::vector<PageKey> keys_of(uint64_t prompt, uint64_t pages) {
  std::vector<PageKey> keys(pages);
  for (uint64_t page = 0; page < pages; ++page) keys[page] = {prompt, page};
  return keys;
}

/// Stores a prompt and lets go of it. Returns how many of its pages were there already.
int visit(PagePool& pool, const std::vector<PageKey>& keys) {
  CachedSequence sequence = pool.open(0, {keys}).value();
  const int hit = sequence.length / kPageSize;
  sequence.length = static_cast<int>(keys.size()) * kPageSize;
  pool.publish(sequence);
  pool.release(sequence);
  return hit;
}

TEST(PagePool, EvictsTheLongestIdlePagesFirstAndAPromptFromItsEnd) {
  PagePool pool(7, {{kNoWindow}, kBlockRows});
  EXPECT_EQ(visit(pool, keys_of(1, 3)), 0);
  EXPECT_EQ(visit(pool, keys_of(2, 3)), 0);
  EXPECT_EQ(visit(pool, keys_of(1, 3)), 3);
  EXPECT_EQ(pool.free_tokens(), pool.tokens());
  // With its block, it takes the free page and one of prompt 2.
  EXPECT_EQ(visit(pool, keys_of(3, 1)), 0);
  EXPECT_EQ(visit(pool, keys_of(1, 3)), 3);
  EXPECT_EQ(visit(pool, keys_of(2, 3)), 2);
}

TEST(PagePool, SharesAPageOnlyAfterTheSameOnesAndNeverEvictsOneThatIsHeld) {
  PagePool pool(6, {{kNoWindow}, kBlockRows});
  visit(pool, {{1, 0}, {7, 7}});
  EXPECT_EQ(visit(pool, {{2, 0}, {7, 7}}), 0);
  const std::vector<PageKey> keys{{1, 0}, {7, 7}};
  const CachedSequence holder = pool.open(0, {keys}).value();
  EXPECT_EQ(pool.free_tokens(), 3 * kPageSize);
  EXPECT_THAT(pages_of(pool.open(2 * kPageSize, {}).value()),
              testing::Each(testing::Not(testing::AnyOfArray(pages_of(holder)))));
}

TEST(PagePool, NeedsOnlyAWindowsPagesOfAHitAndFallsBackToARingForAPromptThatHasNoRoom) {
  PagePool pool(12, {{100}, kBlockRows});
  const std::vector<PageKey> keys = keys_of(1, 10);
  visit(pool, keys);
  CachedSequence second = pool.open(0, {keys}).value();
  EXPECT_EQ(second.length, 10 * kPageSize);
  EXPECT_EQ(pool.free_tokens(), 9 * kPageSize);
  pool.release(second);

  const std::vector<PageKey> long_keys = keys_of(2, 50);
  EXPECT_EQ(pool.open(50 * kPageSize, {long_keys}).value().room(), kNoWindow);
}

}  // namespace
}  // namespace dspark::test
