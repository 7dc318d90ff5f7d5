#pragma once

#include <vector>

#include "kernels/activation.h"
#include "kernels/cache.h"
#include "kernels/weight.h"
#include "tests/support/grid.h"

// Random data in the narrow formats, on a device, beside the exact values that it stands for.
namespace dspark::test {

struct WeightKind {
  WeightFormat format = WeightFormat::kBf16;
  bool tiled = false;
};

inline constexpr std::array<WeightKind, 5> kEveryWeightKind{
    {{}, {WeightFormat::kFp8, true}, {WeightFormat::kFp8}, {WeightFormat::kMxfp4}, {WeightFormat::kInt8}}};

/// What multiplies the quantised value in column `col` of a run with this word.
double scale_of(WeightFormat format, ScaleWord word, int col);

/// Its products with unit noise are of about unit size. Neighbouring scales differ by up to four times.
struct RandomWeight {
  RandomWeight(Workbench& bench, WeightKind spec, int outputs, int inputs, int groups = 1);

  /// [groups * outputs, inputs]
  Grid values;
  Weight weight;
};

/// Sums of products of unit size are this close. Hopper adds FP8 products with 13 bits: over a run of 128, that is an
/// error of 2^-10 rms.
constexpr double sum_slack(WeightFormat format) { return format == WeightFormat::kFp8 ? 0x1p-7 : 1e-4; }

/// What a GEMM with weights of this format makes of a bf16 input.
Grid as_input_of(WeightFormat format, const Grid& in);

/// Quantises on the host, with scales this many times larger than the rule's, so that their origin shows.
Fp8Rows upload_fp8(Workbench& bench, const Grid& in, float boost = 1);
Grid download_fp8(Workbench& bench, const Fp8Rows& rows, int cols);

/// Whether FP8 rows stand for these values to within half a step of a scale of amax / 448, and are padded with zeros.
testing::AssertionResult is_quantised_from(Workbench& bench, const Fp8Rows& rows, const Grid& expected);

/// Whether these could be the quantised values of some values, and of the same values rounded to bf16: the scales are a
/// rounding apart, at most one code in 8 differs, and then by one step.
testing::AssertionResult are_a_rounding_apart(Workbench& bench, const Fp8Rows& fused, const Fp8Rows& unfused);

/// Gives a cache of one layer so many slots for each head, at `data`.
template <class Cache>
Cache with_slots(Cache cache, int slots, void* data) {
  cache.blocks = CacheBlocks::dense(slots, cache.row_bytes());
  cache.data = static_cast<std::byte*>(data);
  return cache;
}

LatentCache empty_cache(Workbench& bench, int slots, int latent, int rope, CacheFormat format);
/// A view of bf16 rows.
LatentCache cache_over(Matrix<Bf16> rows, int latent);
/// Uploads one layer's rows. For FP8, it changes them to what their quantised values stand for.
LatentCache upload_cache(Workbench& bench, Grid& rows, int latent, CacheFormat format);
Grid download_cache(Workbench& bench, const LatentCache& cache);

}  // namespace dspark::test
