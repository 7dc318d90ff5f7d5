#include "kernels/cpu/quants.h"

#include <algorithm>
#include <cmath>

#include "base/minifloats.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

namespace dspark::cpu {
namespace {

float value_of(E4m3 quant) { return kE4m3Values[quant.bits]; }

float largest_magnitude(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

/// Calls `visit(index, run, largest magnitude)` for each run of `values`.
template <class T, class Visit>
void for_each_run(std::span<T> values, Visit visit) {
  for (int index = 0; index * kScaleRun < std::ssize(values); ++index) {
    const std::span<T> rest = values.subspan(index * kScaleRun);
    const std::span<T> run = rest.first(std::min<size_t>(rest.size(), kScaleRun));
    visit(index, run, largest_magnitude(run));
  }
}

}  // namespace

void quantise(std::span<const float> values, const Fp8Rows& out, int row) {
  for_each_run(values, [&](int index, std::span<const float> run, float largest) {
    const float inverse = 1 / (out.scale(row, index) = activation_scale(largest));
    E4m3* quants = out.quants.row(row) + index * kScaleRun;
    std::ranges::transform(run, quants, [inverse](float value) { return to_e4m3(value * inverse); });
    std::fill(quants + run.size(), quants + kScaleRun, E4m3{});
  });
}

void decode(const Fp8Rows& in, int row, std::span<float> out) {
  for (int col = 0; col < std::ssize(out); ++col) {
    out[col] = value_of(in.quants.row(row)[col]) * in.scale(row, col / kScaleRun);
  }
}

void round_to_fp8(std::span<float> values) {
  for_each_run(values, [](int /*index*/, std::span<float> run, float largest) {
    const float scale = activation_scale(largest);
    for (float& value : run) value = value_of(to_e4m3(value * (1 / scale))) * scale;
  });
}

void write_latent(std::span<float> latent, const LatentCache& cache, const LatentRow& row) {
  if (cache.format == CacheFormat::kBf16) {
    write_rounded(latent, row.latent());
    return;
  }
  for (float& value : latent) value = to_float(to_bf16(value));
  for_each_run(latent, [&](int index, std::span<float> run, float largest) {
    const float scale = row.scales[index] = cache_scale(largest);
    std::ranges::transform(run, row.quants() + index * kScaleRun, [scale](float v) { return to_e4m3(v / scale); });
  });
}

void decode(const LatentCache& cache, int slot, std::span<float> out) {
  const LatentRow row = cache.row(slot);
  if (cache.format == CacheFormat::kBf16) {
    widen(row.latent(), cache.latent_width, out.data());
  } else {
    for (int col = 0; col < cache.latent_width; ++col) {
      out[col] = to_float(to_bf16(value_of(row.quants()[col]) * row.scales[col / kScaleRun]));
    }
  }
  widen(row.key, cache.rope_width, &out[cache.latent_width]);
}

void write_cached(std::span<const float> values, KvRow row, int part, CacheFormat format) {
  if (format == CacheFormat::kBf16) {
    write_rounded(values, row.values(part));
    return;
  }
  const float scale = row.scale(part) = cache_scale(largest_magnitude(values));
  std::ranges::transform(values, row.quants(part), [&](float value) { return to_e4m3(value / scale); });
}

void decode(KvRow row, CacheFormat format, std::span<float> out) {
  if (format == CacheFormat::kBf16) {
    widen(row.values(KvRow::kKey), 2 * row.head_dim, out.data());
    return;
  }
  for (const int part : {KvRow::kKey, KvRow::kValue}) {
    for (int i = 0; i < row.head_dim; ++i) {
      out[part * row.head_dim + i] = to_float(to_bf16(value_of(row.quants(part)[i]) * row.scale(part)));
    }
  }
}

}  // namespace dspark::cpu
