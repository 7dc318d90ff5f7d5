#include "kernels/ops/gqa_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "kernels/ops/norm_rope_and_cache.h"
#include "tests/kernels/kernel_test.h"
#include "tests/kernels/seen_keys.h"
#include "tests/support/quants.h"

namespace dspark::test {
namespace {

/// Probabilities and partial outputs are rounded to bf16 on the GPU: each costs up to 2^-8 of a value, and values
/// reach 4.
constexpr double kRoundingSlack = 0x1p-6;

struct Case {
  std::vector<int32_t> lengths;
  HeadGroups heads{8, 4};
  int head_dim = 128;
  int block_rows = 7;
  /// For prefill, each request's own rows.
  std::vector<int> prompt_rows;
  /// The same, for a pass that verifies: at most `block_rows` each.
  std::vector<int> packed_rows;
  AttentionMask mask;
  CacheFormat format = CacheFormat::kBf16;
  /// The pages of the tables before this one in the same list.
  int earlier_pages = 0;
};

/// A case's inputs on the device. Requests get their pages in a shuffled order, and every other cache row holds NaN.
/// A key or a query depends only on its request's `seed` and its position.
class Problem {
 public:
  Problem(Workbench& bench, const Case& c, bool batch_invariant, int seed = 0) : c_(c), seed_(seed) {
    const auto requests = static_cast<int>(c.lengths.size());
    const std::vector<int>& own_rows = c.prompt_rows.empty() ? c.packed_rows : c.prompt_rows;
    std::vector<Segment> segments;
    starts_ = {c.earlier_pages};
    for (int r = 0, row = 0; r < requests; ++r, row = rows_.back().end) {
      // Rows that belong to no request must stay as they are.
      rows_.push_back(own_rows.empty() ? Range{row, row + c.block_rows} : Range{0, own_rows[r]}.moved(row + 3));
      segments.push_back({rows_.back()});
      starts_.push_back(starts_.back() + ceil_div(c.lengths[r], kPageSize));
    }
    pages_.resize(starts_.back() + 1);
    std::iota(pages_.begin(), pages_.end(), 0);
    std::ranges::shuffle(pages_, std::mt19937(1));

    const int width = c.heads.heads * c.head_dim;
    queries_ = Grid(rows_.back().end, width + 16);
    for (int r = 0; r < requests; ++r) {
      for (int row = rows_[r].begin; row < rows_[r].end; ++row) {
        const int position = c.lengths[r] - (rows_[r].end - row);
        std::ranges::copy(Grid::noise(1, width, 100'000 * (seed + r + 1) + position).values, &queries_.at(row, 0));
      }
    }
    const int parts = batch_invariant ? fixed_gqa_parts(c.heads.kv_heads()) : 0;
    op = {.queries = bench.upload(queries_).columns({0, width}),
          .heads = c.heads,
          .cache = upload_cache(bench),
          .sequences = {requests, bench.upload(c.lengths).data, bench.upload(starts_).data, bench.upload(pages_).data},
          .rows = {c.block_rows, {bench.upload(segments).data, own_rows.size()}},
          .is_prefill = !c.prompt_rows.empty(),
          // Scores this spread give a few keys most of the weight, so that a lost or misplaced one shows.
          .scale = static_cast<float>(3 / std::sqrt(c.head_dim)),
          .mask = c.mask,
          .out = bench.poisoned(queries_.rows, 8 + width).columns({8, 8 + width}),
          .fixed_parts = bench.arena().array<std::byte>(
              attention_parts_bytes(requests * c.block_rows * c.heads.heads, parts, c.head_dim))};
  }

  Grid expected() const {
    Grid out(op.out.rows, op.out.cols, NAN);
    for (size_t r = 0; r < rows_.size(); ++r) {
      for (int row = 0; row < rows_[r].size(); ++row) {
        const Range seen = seen_keys(c_.mask, c_.lengths[r], rows_[r].size(), row);
        for (int head = 0; head < c_.heads.heads; ++head) {
          const Grid& cached = cached_[r * op.cache.heads + (c_.heads.skipped + head) / c_.heads.group];
          attend(queries_.row(rows_[r].begin + row).subspan(head * c_.head_dim, c_.head_dim), cached, seen,
                 &out.at(rows_[r].begin + row, head * c_.head_dim));
        }
      }
    }
    return out;
  }

  GqaAttention op;

 private:
  void attend(std::span<const double> query, const Grid& cached, Range seen, double* out) const {
    std::fill_n(out, c_.head_dim, 0);
    double total = 0;
    for (int t = seen.begin; t < seen.end; ++t) {
      const double* row = cached.row(t).data();
      const double weight = std::exp(op.scale * dot(query, {row, query.size()}));
      total += weight;
      for (int i = 0; i < c_.head_dim; ++i) out[i] += weight * row[c_.head_dim + i];
    }
    for (int i = 0; i < c_.head_dim && total > 0; ++i) out[i] /= total;
  }

  GqaCache upload_cache(Workbench& bench) {
    const GqaCache shape{{.format = c_.format}, c_.heads.kv_heads(), c_.head_dim};
    std::vector bytes(pages_.size() * kPageSize * shape.heads * shape.row_bytes(), std::byte{0xFF});
    GqaCache cache = with_slots(shape, static_cast<int>(pages_.size()) * kPageSize, bytes.data());
    for (size_t r = 0; r < rows_.size(); ++r) {
      for (int head = 0; head < cache.heads; ++head) {
        Grid& rows = cached_.emplace_back(Grid::noise(c_.lengths[r], 2 * c_.head_dim, 100 * (seed_ + r) + head));
        for (int t = 0; t < rows.rows; ++t) {
          write_row(&rows.at(t, 0), t, cache.row(head, pages_[starts_[r] + t / kPageSize] * kPageSize + t % kPageSize));
        }
      }
    }
    cache.data = bench.upload(bytes).data;
    return cache;
  }

  /// For FP8, it changes the values to what is stored. Scales are powers of two, so those are exact in bf16.
  void write_row(double* values, int position, KvRow row) const {
    for (const int part : {KvRow::kKey, KvRow::kValue}) {
      const float scale = std::ldexp(1.0F, -6 + (position + part) % 3);
      for (int i = 0; i < c_.head_dim; ++i, ++values) {
        if (c_.format == CacheFormat::kBf16) {
          row.values(part)[i] = to_bf16(static_cast<float>(*values));
        } else {
          row.scale(part) = scale;
          row.quants(part)[i] = to_e4m3(static_cast<float>(*values) / scale);
          *values = to_float(row.quants(part)[i]) * scale;
        }
      }
    }
  }

  Case c_;
  int seed_;
  std::vector<Range> rows_;
  std::vector<int32_t> starts_;
  std::vector<int32_t> pages_;
  Grid queries_{0, 0};
  /// For each request and KV head: [length, key + value].
  std::vector<Grid> cached_;
};

class GqaAttentionOp : public KernelTest {
 protected:
  void check(const Case& c) {
    const Problem problem(bench(), c, device().batch_invariant());
    device().run(problem.op);
    EXPECT_TRUE(matches(bench().download(problem.op.out), problem.expected(), kRoundingSlack));
  }

  /// The output of the last row of the last request, which has the same keys and queries in any case.
  std::vector<double> last_row(const Case& c) {
    const Problem problem(bench(), c, true, 50 - static_cast<int>(c.lengths.size()));
    device().run(problem.op);
    return bench().download(problem.op.out.row_range({problem.op.out.rows - 1, problem.op.out.rows})).values;
  }
};

TEST_P(GqaAttentionOp, TakesLengthsAroundPageEdges) {
  for (const int head_dim : {64, 128}) check({.lengths = {7, 63, 64, 65, 127, 128, 129}, .head_dim = head_dim});
}

TEST_P(GqaAttentionOp, SplitsOneLongRequest) {
  check({.lengths = {20'000}, .heads = {2, 2}, .head_dim = 64, .block_rows = 2});
  check({.lengths = {9000}, .heads = {3, 1}, .block_rows = 1});
}

// With this many KV heads a GPU has few workers, so each goes round its ring, and from request to request.
TEST_P(GqaAttentionOp, BalancesUnevenRequestsAndZeroesPadding) {
  for (const int head_dim : {64, 128}) {
    check({.lengths = {70, 1200, 0, 9, 7, 130, 300, 0},
           .heads = {66, 1},
           .head_dim = head_dim,
           .block_rows = 1,
           .earlier_pages = 5});
  }
}

// Each worker then has more requests than a warp of the merge has lanes.
TEST_P(GqaAttentionOp, TakesFarMoreRequestsThanWorkers) {
  std::vector<int32_t> lengths(140);
  lengths[31] = 200;
  lengths[32] = 9;
  lengths[139] = 300;
  check({.lengths = lengths, .heads = {132, 1}, .head_dim = 64, .block_rows = 1});
}

TEST_P(GqaAttentionOp, TakesSeveralTilesOfQueries) {
  check({.lengths = {16, 200}, .heads = {18, 9}, .head_dim = 64, .block_rows = 16});
}

TEST_P(GqaAttentionOp, TakesGroupsThatRanksHaveCut) {
  check({.lengths = {70, 300}, .heads = {5, 3, 2}, .head_dim = 64});
  check({.lengths = {70}, .heads = {2, 16, 5}});
  check({.lengths = {90}, .heads = {10, 8, 7}, .prompt_rows = {40}, .mask = {.causal = true}});
}

TEST_P(GqaAttentionOp, TakesPackedRowsOfDifferentCounts) {
  for (const bool batch_invariant : {false, true}) {
    restart(batch_invariant);
    check({.lengths = {70, 2500, 9, 700, 130, 0},
           .heads = {24, 12},
           .block_rows = 8,
           .packed_rows = {8, 1, 3, 6, 5, 0},
           .mask = {.causal = true}});
  }
}

TEST_P(GqaAttentionOp, HidesLaterRowsOfACausalBlock) {
  // A block that is not full has its padding first.
  check({.lengths = {3, 7, 64, 65, 66, 70, 71, 130}, .mask = {.causal = true}});
}

TEST_P(GqaAttentionOp, HidesWhatLiesBehindAWindow) {
  check({.lengths = {7, 107, 108, 140, 170}, .mask = {.context_window = 100}});
  check({.lengths = {7, 20, 26, 83, 89}, .head_dim = 64, .mask = {.causal = true, .sliding_window = 20}});
  check({.lengths = {1050}, .head_dim = 40, .mask = {.context_window = 997, .sliding_window = 1000}});
}

TEST_P(GqaAttentionOp, TakesOtherHeadSizes) {
  for (const int head_dim : {8, 24, 72, 120})
    check({.lengths = {18, 300, 0}, .heads = {6, 3}, .head_dim = head_dim, .block_rows = 5});
}

TEST_P(GqaAttentionOp, ReadsAnFp8Cache) {
  for (const int head_dim : {40, 64, 128})
    check({.lengths = {7, 65, 0, 700}, .head_dim = head_dim, .format = CacheFormat::kFp8});
}

// A GPU reads the quantised values as plain bits, so the NaN must reach it through their scale.
TEST_P(GqaAttentionOp, PassesOnANaNThatWasWrittenToAnFp8Cache) {
  Grid key_and_value = Grid::noise(1, 128, 1);
  key_and_value.at(0, 64 + 9) = NAN;
  const GqaCache cache = with_slots(GqaCache{{.format = CacheFormat::kFp8}, 1, 64}, kPageSize,
                                    bench().arena().array<std::byte>(kPageSize * 144));
  const int32_t* const numbers = bench().upload(std::vector{0, 1}).data;
  device().run(NormRopeAndCache{.rows = {1, numbers, numbers},
                                .rope = {bench().upload(std::vector(32, 0.01)).data, 32},
                                .qkv = bench().upload(key_and_value),
                                .cache = cache});
  const Matrix<Bf16> out = bench().upload(Grid(1, 64));
  device().run(GqaAttention{.queries = bench().upload(Grid::noise(1, 64, 2)),
                            .heads = {1},
                            .cache = cache,
                            .sequences = {1, numbers + 1, numbers, numbers},
                            .rows = {1},
                            .out = out});
  EXPECT_TRUE(std::isnan(bench().download(out).at(0, 9)));
}

TEST_P(GqaAttentionOp, TakesPromptsOfAnyLengthsInOnePass) {
  for (const int head_dim : {40, 64, 128}) {
    check({.lengths = {1, 33, 500, 193, 64},
           .heads = {6, 3},
           .head_dim = head_dim,
           .prompt_rows = {1, 33, 90, 193, 2},
           .mask = {.causal = true}});
  }
}

TEST_P(GqaAttentionOp, SplitsKeysAtFixedPlacesIfAsked) {
  restart(true);
  check({.lengths = {70, 2500, 0, 9, 1030}, .block_rows = 2, .mask = {.causal = true}, .earlier_pages = 3});
  check({.lengths = {1500, 64}, .heads = {20, 1}, .head_dim = 64, .block_rows = 1, .format = CacheFormat::kFp8});
}

// As a target needs it: decoding one token, or verifying it among others.
TEST_P(GqaAttentionOp, GivesAQueryTheSameBitsInAnyBlockAndBatchIfAsked) {
  restart(true);
  for (const int length : {5, 64, 66, 1100}) {
    const std::vector<double> alone = last_row({.lengths = {length}, .block_rows = 1, .mask = {.causal = true}});
    EXPECT_EQ(last_row({.lengths = {900, 0, 30, length}, .block_rows = 20, .mask = {.causal = true}}), alone) << length;
  }
}

DSPARK_ON_EACH_KERNEL_SET(GqaAttentionOp);

}  // namespace

}  // namespace dspark::test
