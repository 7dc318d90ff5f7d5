#include "kernels/ops/norm_rope_and_cache.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/kernels/kernel_test.h"
#include "tests/support/quants.h"

namespace dspark::test {
namespace {

constexpr int kSlots = 16;
constexpr float kAmplitude = 1.25F;
constexpr float kEpsilon = 0.01F;

struct Case {
  int heads = 5;
  int kv_heads = 2;
  int head_dim = 128;
  int layers_per_page = 1;
  int tables = 1;
  bool biases = false;
  bool norms = true;
  CacheFormat format = CacheFormat::kBf16;

  int layers() const { return tables * layers_per_page; }
};

/// Noise in the first `width` channels of each head, and zeros in its padding.
Grid heads_of_noise(int rows, int heads, int width, uint64_t seed) {
  Grid grid = Grid::noise(rows, heads * padded(width), seed);
  for (size_t i = 0; i < grid.values.size(); ++i) grid.values[i] *= static_cast<int>(i % padded(width)) < width ? 1 : 0;
  return grid;
}

/// The query's, the key's or the value's.
struct Projection {
  Projection(const Case& c, int head_count, int index)
      : heads(head_count),
        biased(c.biases),
        rotated(index < 2),
        normed(c.norms && rotated),
        bias(heads_of_noise(c.layers(), std::max(heads, 1), c.head_dim, 10 + index)),
        norm(heads_of_noise(c.layers(), 1, c.head_dim, 20 + index)) {}

  NormRopeAndCache::Parameters upload(Workbench& bench, int head_dim) const {
    return {biased ? bench.upload(bias).data : nullptr,
            {normed ? bench.upload(norm).data : nullptr, head_dim, kEpsilon}};
  }

  std::vector<double> apply(std::span<const double> in, int layer, int head, int position,
                            const std::vector<double>& turns) const {
    std::vector<double> x(in.begin(), in.end());
    const auto pairs = static_cast<int>(turns.size());
    for (int i = 0; i < norm.cols && biased; ++i) x[i] += bias.at(layer, head * norm.cols + i);
    if (normed) x = rms_norm(x, norm.row(layer), 2 * pairs, kEpsilon);
    x.resize(norm.cols);
    for (int i = 0; i < pairs && rotated; ++i) {
      const double angle = 2 * std::numbers::pi * turns[i] * position;
      const double first = x[i];
      x[i] = kAmplitude * (first * std::cos(angle) - x[i + pairs] * std::sin(angle));
      x[i + pairs] = kAmplitude * (x[i + pairs] * std::cos(angle) + first * std::sin(angle));
    }
    return x;
  }

  int heads;
  bool biased;
  bool rotated;
  bool normed;
  Grid bias;
  Grid norm;
};

class NormRopeAndCacheOp : public KernelTest {
 protected:
  void check(const Case& c) {
    const std::vector<int32_t> positions{0, 1, 77, 1'000'003};
    std::vector<int32_t> slots{3, kNoSlot, 0, 7, kNoSlot, 9, 15, 8};
    slots.resize(c.tables * positions.size());
    std::vector<double> turns(c.head_dim / 2);
    for (size_t i = 0; i < turns.size(); ++i) turns[i] = std::pow(1e4, -2.0 * i / c.head_dim) / (2 * std::numbers::pi);
    const std::array projections{Projection(c, c.heads, 0), Projection(c, c.kv_heads, 1), Projection(c, c.kv_heads, 2)};
    const int rows = static_cast<int>(positions.size());
    const int width = padded(c.head_dim);
    const Grid in = heads_of_noise(rows, c.layers() * (c.heads + 2 * c.kv_heads), c.head_dim, 1);

    GqaCache cache{{.format = c.format, .layers = c.layers()}, c.kv_heads, width};
    const int64_t layer_bytes = int64_t{c.kv_heads} * kSlots * cache.row_bytes();
    cache = with_slots(cache, kSlots, bench().arena().array<std::byte>(c.layers_per_page * layer_bytes));
    std::vector<CachedLayer> places(c.layers());
    for (int l = 0; l < c.layers(); ++l) places[l] = {l % c.layers_per_page * layer_bytes, l / c.layers_per_page};
    cache.places = bench().upload(places).data;
    const Matrix<Bf16> qkv = bench().upload(in);
    device().run(NormRopeAndCache{.rows = {rows, bench().upload(positions).data, bench().upload(slots).data},
                                  .rope = {bench().upload(turns).data, c.head_dim / 2, kAmplitude, false},
                                  .qkv = qkv,
                                  .heads = c.heads,
                                  .query = projections[0].upload(bench(), c.head_dim),
                                  .key = projections[1].upload(bench(), c.head_dim),
                                  .value = projections[2].upload(bench(), c.head_dim),
                                  .cache = cache});

    Grid expected = in;
    Grid cached(c.layers_per_page * c.kv_heads * kSlots, 2 * width);
    for (int row = 0; row < rows; ++row) {
      for (int layer = 0, col = 0; layer < c.layers(); ++layer) {
        const int slot = slots[layer / c.layers_per_page * rows + row];
        for (int p = 0; p < 3; ++p) {
          for (int head = 0; head < projections[p].heads; ++head, col += width) {
            const std::vector<double> x =
                projections[p].apply(in.row(row).subspan(col, width), layer, head, positions[row], turns);
            if (p == 0) std::ranges::copy(x, &expected.at(row, col));
            if (p == 0 || slot == kNoSlot) continue;
            std::ranges::copy(
                x, &cached.at((layer % c.layers_per_page * c.kv_heads + head) * kSlots + slot, (p - 1) * width));
          }
        }
      }
    }
    EXPECT_TRUE(matches(bench().download(qkv), expected, 1e-5));
    const Matrix<const Bf16> stored{reinterpret_cast<const Bf16*>(cache.data), cached.rows, cached.cols};
    EXPECT_TRUE(c.format == CacheFormat::kBf16 ? matches(bench().download(stored), cached, 1e-5)
                                               : holds_fp8(cache, cached));
  }

  /// Each key and each value has the scale that takes its largest magnitude to 448, and is within half a step.
  testing::AssertionResult holds_fp8(GqaCache cache, const Grid& expected) {
    std::vector<std::byte> bytes = bench().read(Matrix<std::byte>{cache.data, expected.rows, cache.row_bytes()});
    cache.data = bytes.data();
    for (int i = 0; i < 2 * expected.rows; ++i) {
      const KvRow row = cache.row(0, i / 2);
      const std::span<const double> values = expected.row(i / 2).subspan(i % 2 * cache.head_dim, cache.head_dim);
      const double scale = std::max(std::ranges::max(values), -std::ranges::min(values)) / 448;
      if (!(std::abs(row.scale(i % 2) - scale) <= 1e-4 * scale)) return testing::AssertionFailure() << "scale " << i;
      for (int j = 0; j < cache.head_dim; ++j) {
        const double error = std::abs(to_float(row.quants(i % 2)[j]) * scale - values[j]);
        if (!(error <= std::max(std::abs(values[j]) / 16, scale / 1024) + 1e-5))
          return testing::AssertionFailure() << "value " << j << " of " << i;
      }
    }
    return testing::AssertionSuccess();
  }
};

TEST_P(NormRopeAndCacheOp, NormsAndRotatesQueriesAndKeysButNotValues) {
  check({});
  check({.heads = 33, .kv_heads = 11, .head_dim = 64});
}

TEST_P(NormRopeAndCacheOp, AddsBiasesFirstWithOrWithoutNorms) {
  check({.biases = true});
  check({.head_dim = 64, .biases = true, .norms = false});
}

TEST_P(NormRopeAndCacheOp, LeavesAHeadsPaddingZero) {
  for (const int head_dim : {2, 20, 90}) check({.head_dim = head_dim, .biases = true});
}

TEST_P(NormRopeAndCacheOp, WritesEveryLayerOfAContextUnderItsOwnTable) {
  check({.heads = 0, .kv_heads = 3, .head_dim = 64, .layers_per_page = 3, .tables = 2, .biases = true});
}

TEST_P(NormRopeAndCacheOp, QuantisesKeysAndValuesApart) {
  for (const int head_dim : {20, 64, 128})
    check({.head_dim = head_dim, .layers_per_page = 2, .format = CacheFormat::kFp8});
}

DSPARK_ON_EACH_KERNEL_SET(NormRopeAndCacheOp);

}  // namespace

}  // namespace dspark::test
