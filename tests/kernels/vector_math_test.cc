#include "kernels/cpu/vector_math.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "kernels/random.h"
#include "tests/kernels/instruction_sets.h"

namespace dspark::test {
namespace {

TEST(VectorMath, FindsTheBestCandidateAsAScanOfAllDoes) {
  // So few values give ties, and each longer list has a new best.
  const std::vector<float> values{-INFINITY, -3, -0.0F, 0, 2, INFINITY, NAN};
  for_each_instruction_set([&] {
    for (size_t kinds = 1; kinds <= values.size(); ++kinds) {
      for (int count = 0; count < 70; ++count) {
        std::vector<float> scores(count);
        for (int i = 0; i < count; ++i) scores[i] = values[random_bits(count, i) % kinds];
        for (const Candidate start : {Candidate{0}, make_candidate(0, 5), make_candidate(values[kinds - 1], 500)}) {
          Candidate expected = start;
          for (int i = 0; i < count; ++i) expected = std::max(expected, make_candidate(scores[i], 100 + i));
          ASSERT_EQ(cpu::best_of(scores, 100, start), expected) << count << " scores of " << kinds << " kinds";
        }
      }
    }
  });
}

TEST(VectorMath, WidensAndRoundsEveryBf16AndEveryTie) {
  std::vector<Bf16> all(0xFFFF);
  for (size_t i = 0; i < all.size(); ++i) all[i].bits = static_cast<uint16_t>(i);
  for_each_instruction_set([&] {
    std::vector<float> wide(all.size());
    cpu::widen(all.data(), static_cast<int>(all.size()), wide.data());
    for (size_t i = 0; i < all.size(); ++i) {
      ASSERT_EQ(std::bit_cast<uint32_t>(wide[i]), i << 16);
      wide[i] = std::bit_cast<float>(static_cast<uint32_t>(i << 16 | 0x8000));
    }
    std::vector<Bf16> rounded(all.size());
    cpu::write_rounded(wide, rounded.data());
    for (size_t i = 0; i < all.size(); ++i) ASSERT_EQ(rounded[i].bits, std::isnan(wide[i]) ? 0x7FFF : i + i % 2);
  });
}

}  // namespace
}  // namespace dspark::test
