#include "tests/support/quants.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "kernels/mxfp4_word.h"
#include "tests/reference/quantisation.h"

namespace dspark::test {
namespace {

using reference::e2m1_value;
using reference::e4m3_code;
using reference::e4m3_value;

double largest_in_run(std::span<const double> row, int col) {
  const std::span<const double> rest = row.subspan(col / kScaleRun * kScaleRun);
  double largest = 0;
  for (const double value : rest.first(std::min<size_t>(rest.size(), kScaleRun))) {
    largest = std::max(largest, std::abs(value));
  }
  return largest;
}

/// Puts a random code in a row, and returns its value.
double draw_code(WeightFormat format, std::mt19937& random, uint8_t* row, int col) {
  const int place = quant_place(format, col);
  const auto bits = static_cast<uint8_t>(random());
  if (format == WeightFormat::kMxfp4) {
    for (int bit = 0; bit < 4; ++bit) {
      const int at = place / 4 * 16 + mxfp4_bit_place(place % 4, bit);
      row[at / 8] |= (bits >> bit & 1) << at % 8;
    }
    return e2m1_value(bits & 15);
  }
  row[place] = (bits & 0x7F) == 0x7F ? 0 : bits;
  return format == WeightFormat::kFp8 ? e4m3_value(row[place]) : static_cast<int8_t>(row[place]);
}

ScaleWord draw_scales(WeightFormat format, std::mt19937& random, int inputs) {
  const double wanted = 1 / std::sqrt(inputs) / (format == WeightFormat::kMxfp4 ? 3 : 100);
  if (format != WeightFormat::kMxfp4) {
    return std::bit_cast<ScaleWord>(static_cast<float>(wanted * std::uniform_real_distribution(0.4, 1.6)(random)));
  }
  ScaleWord word = 0;
  for (int block = 0; block < 4; ++block) word = word << 8 | (std::ilogb(wanted) + 126 + random() % 3);
  return word;
}

}  // namespace

double scale_of(WeightFormat format, ScaleWord word, int col) {
  if (format != WeightFormat::kMxfp4) return std::bit_cast<float>(word);
  return std::ldexp(1, static_cast<int>(word >> (col % kScaleRun / 32 * 8) & 0xFF) - 127);
}

RandomWeight::RandomWeight(Workbench& bench, WeightKind spec, int outputs, int inputs, int groups)
    : values(groups * outputs, inputs), weight{nullptr, outputs, inputs, groups, spec.format, nullptr, spec.tiled} {
  if (!weight.is_quantised()) {
    values = Grid::noise(values.rows, inputs, 2, 1 / std::sqrt(inputs));
    weight.data = bench.upload(values).data;
    return;
  }
  std::mt19937 random(2);
  std::vector<ScaleWord> scales(weight.scale_words());
  std::ranges::generate(scales, [&] { return draw_scales(spec.format, random, inputs); });
  std::vector<uint8_t> quants(static_cast<size_t>(values.rows) * weight.row_bytes());
  for (int row = 0; row < values.rows; ++row) {
    for (int col = 0; col < inputs; ++col) {
      const ScaleWord word = scales[weight.scale_index(row / outputs, row % outputs, col / kScaleRun)];
      values.at(row, col) =
          draw_code(spec.format, random, &quants[static_cast<size_t>(row) * weight.row_bytes()], col) *
          scale_of(spec.format, word, col);
    }
  }
  weight.data = bench.upload(quants).data;
  weight.scales = bench.upload(scales).data;
}

Grid as_input_of(WeightFormat format, const Grid& in) {
  if (format != WeightFormat::kFp8) return in;
  reference::Matrix matrix(in.rows, in.cols);
  std::ranges::copy(in.values, matrix.values().begin());
  matrix = reference::as_fp8_runs(matrix);
  Grid rounded = in;
  std::ranges::copy(matrix.values(), rounded.values.begin());
  return rounded;
}

Fp8Rows upload_fp8(Workbench& bench, const Grid& in, float boost) {
  const Fp8Rows rows = bench.arena().fp8_rows(in.rows, in.cols);
  std::vector<E4m3> quants(rows.quants.bytes());
  std::vector<float> scales(static_cast<size_t>(rows.scales.rows) * rows.scales.cols);
  for (int row = 0; row < in.rows; ++row) {
    for (int col = 0; col < in.cols; ++col) {
      float& scale = scales[col / kScaleRun * rows.scales.cols + row];
      if (col % kScaleRun == 0) scale = boost * static_cast<float>(largest_in_run(in.row(row), col) / 448);
      quants[row * rows.quants.stride + col].bits = e4m3_code(in.at(row, col) / scale);
    }
  }
  bench.write(rows.quants, quants);
  bench.write(rows.scales, scales);
  return rows;
}

Grid download_fp8(Workbench& bench, const Fp8Rows& rows, int cols) {
  const std::vector<E4m3> quants = bench.read(rows.quants);
  const std::vector<float> scales = bench.read(rows.scales);
  Grid grid(rows.quants.rows, cols);
  for (int row = 0; row < grid.rows; ++row) {
    for (int col = 0; col < cols; ++col) {
      grid.at(row, col) =
          e4m3_value(quants[row * rows.quants.stride + col].bits) * scales[col / kScaleRun * rows.scales.cols + row];
    }
  }
  return grid;
}

testing::AssertionResult is_quantised_from(Workbench& bench, const Fp8Rows& rows, const Grid& expected) {
  const Grid actual = download_fp8(bench, rows, rows.quants.cols);
  for (int row = 0; row < expected.rows; ++row) {
    for (int col = 0; col < actual.cols; ++col) {
      const double wanted = col < expected.cols ? expected.at(row, col) : 0;
      const double largest = largest_in_run(expected.row(row), col);
      // Three bits of fraction, subnormals 2^-9 apart, and fp32's own error.
      const double half_step = std::max(std::abs(wanted) * 0x1p-4, largest / 448 * 0x1p-10) * (1 + 1e-4);
      const bool same_scale =
          col % kScaleRun != 0 || std::abs(largest_in_run(actual.row(row), col) - largest) <= 1e-5 * largest;
      if (std::abs(actual.at(row, col) - wanted) <= (col < expected.cols ? half_step : 0) && same_scale) continue;
      return testing::AssertionFailure() << "[" << row << ", " << col << "] is " << actual.at(row, col) << ", not "
                                         << wanted << (same_scale ? "" : ", and its run has another scale");
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult are_a_rounding_apart(Workbench& bench, const Fp8Rows& fused, const Fp8Rows& unfused) {
  if (!std::ranges::equal(bench.read(fused.scales), bench.read(unfused.scales),
                          [](float a, float b) { return std::abs(a - b) <= std::max(a, b) * 0x1p-8; })) {
    return testing::AssertionFailure() << "the scales differ";
  }
  const std::vector<E4m3> quants = bench.read(fused.quants);
  const std::vector<E4m3> others = bench.read(unfused.quants);
  size_t changed = 0;
  for (size_t i = 0; i < quants.size(); ++i) {
    const int steps = std::abs(quants[i].bits - others[i].bits);
    if (steps > 1) return testing::AssertionFailure() << "code " << i << " is " << steps << " steps away";
    changed += steps;
  }
  // Rounding a value and its scale moves it by at most 2^-7 of itself, and a step is at least 2^-4.
  if (changed > quants.size() / 8)
    return testing::AssertionFailure() << changed << " codes of " << quants.size() << " differ";
  return testing::AssertionSuccess();
}

LatentCache empty_cache(Workbench& bench, int slots, int latent, int rope, CacheFormat format) {
  const LatentCache shape{{.format = format}, latent, rope};
  return with_slots(shape, slots, bench.arena().array<std::byte>(int64_t{slots} * shape.row_bytes()));
}

LatentCache cache_over(Matrix<Bf16> rows, int latent) {
  return with_slots(LatentCache{{}, latent, rows.cols - latent}, rows.rows, rows.data);
}

LatentCache upload_cache(Workbench& bench, Grid& rows, int latent, CacheFormat format) {
  if (format == CacheFormat::kBf16) return cache_over(bench.upload(rows), latent);
  const LatentCache shape{{.format = format}, latent, rows.cols - latent};
  // All ones are NaN as a code and as a scale.
  std::vector bytes(static_cast<size_t>(rows.rows) * shape.row_bytes(), std::byte{0xFF});
  LatentCache cache = with_slots(shape, rows.rows, bytes.data());
  for (int slot = 0; slot < rows.rows; ++slot) {
    if (std::isnan(rows.at(slot, 0))) continue;
    const LatentRow row = cache.row(slot);
    for (int col = 0; col < latent; ++col) {
      float& scale = row.scales[col / kScaleRun];
      if (col % kScaleRun == 0) scale = static_cast<float>(largest_in_run(rows.row(slot).first(latent), col) / 448);
      row.quants()[col] = to_e4m3(static_cast<float>(rows.at(slot, col)) / scale);
      rows.at(slot, col) = to_float(to_bf16(to_float(row.quants()[col]) * scale));
    }
    for (int col = latent; col < rows.cols; ++col)
      row.key[col - latent] = to_bf16(static_cast<float>(rows.at(slot, col)));
  }
  cache.data = bench.upload(bytes).data;
  return cache;
}

Grid download_cache(Workbench& bench, const LatentCache& cache) {
  LatentCache copy = cache;
  Grid grid(static_cast<int>(cache.blocks.head_stride / cache.row_bytes()), cache.row_width());
  std::vector<std::byte> bytes = bench.read<std::byte>({cache.data, grid.rows, cache.row_bytes()});
  copy.data = bytes.data();
  for (int slot = 0; slot < grid.rows; ++slot) {
    const LatentRow row = copy.row(slot);
    for (int col = 0; col < grid.cols; ++col) {
      grid.at(slot, col) = col >= cache.latent_width ? to_float(row.key[col - cache.latent_width])
                           : cache.format == CacheFormat::kBf16
                               ? to_float(row.latent()[col])
                               : e4m3_value(row.quants()[col].bits) * row.scales[col / kScaleRun];
    }
  }
  return grid;
}

}  // namespace dspark::test
