#include "kernels/cpu/quants.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/minifloats.h"
#include "kernels/mxfp4_word.h"

namespace dspark::cpu {
namespace {

template <WeightFormat kFormat>
constexpr auto kPlaces = [] {
  std::array<uint8_t, kScaleRun> places{};
  for (int col = 0; col < kScaleRun; ++col) places[col] = quant_place(kFormat, col);
  return places;
}();

float value_of(E4m3 code) { return kE4m3Values[code.bits]; }

void decode_mxfp4_run(const uint8_t* quants, ScaleWord scales, float* out) {
  std::array<uint32_t, kScaleRun / 8> words;
  std::memcpy(words.data(), quants, sizeof words);
  for (uint32_t& word : words) word = gather_mxfp4(word);
  for (int first = 0; first < kScaleRun; first += kMxfp4Block, scales >>= 8) {
    const float scale = std::ldexp(1.0F, static_cast<int>(scales & 0xFF) - 127);
    for (int col = first; col < first + kMxfp4Block; ++col) {
      const int place = kPlaces<WeightFormat::kMxfp4>[col];
      out[col] = kE2m1Values[words[place / 8] >> (place % 8 * 4) & 15] * scale;
    }
  }
}

void decode_run(WeightFormat format, const uint8_t* quants, ScaleWord word, float* out) {
  const auto scale = std::bit_cast<float>(word);
  if (format == WeightFormat::kMxfp4) {
    decode_mxfp4_run(quants, word, out);
  } else if (format == WeightFormat::kFp8) {
    for (int col = 0; col < kScaleRun; ++col) out[col] = value_of({quants[col]}) * scale;
  } else {
    for (int col = 0; col < kScaleRun; ++col) {
      out[col] = static_cast<float>(static_cast<int8_t>(quants[kPlaces<WeightFormat::kInt8>[col]])) * scale;
    }
  }
}

/// Calls `visit(index, run, largest magnitude)` for each run of `values`.
template <class T, class Visit>
void for_each_run(std::span<T> values, Visit visit) {
  for (int index = 0; index * kScaleRun < std::ssize(values); ++index) {
    const std::span<T> rest = values.subspan(index * kScaleRun);
    const std::span<T> run = rest.first(std::min<size_t>(rest.size(), kScaleRun));
    float largest = 0;
    for (const float value : run) largest = std::max(largest, std::abs(value));
    visit(index, run, largest);
  }
}

}  // namespace

void widen(const Bf16* values, int count, float* out) {
  std::transform(values, values + count, out, [](Bf16 value) { return to_float(value); });
}

void decode(const Weight& weight, int group, int output, Range inputs, float* out) {
  const std::byte* row = weight.row(group, output);
  if (!weight.is_quantised()) {
    widen(reinterpret_cast<const Bf16*>(row) + inputs.begin, inputs.size(), out);
    return;
  }
  for (int col = inputs.begin; col < inputs.end; col += kScaleRun, out += kScaleRun) {
    decode_run(weight.format, reinterpret_cast<const uint8_t*>(row) + col * bits_per_value(weight.format) / 8,
               weight.scales[weight.scale_index(group, output, col / kScaleRun)], out);
  }
}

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

void write_latent(const Bf16* latent, const LatentCache& cache, const LatentRow& row) {
  if (cache.format == CacheFormat::kBf16) {
    std::copy_n(latent, cache.latent_width, row.latent());
    return;
  }
  std::vector<float> values(cache.latent_width);
  widen(latent, cache.latent_width, values.data());
  for_each_run(std::span(values), [&](int index, std::span<float> run, float largest) {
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
    std::ranges::transform(values, row.values(part), to_bf16);
    return;
  }
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  const float scale = row.scale(part) = cache_scale(largest);
  std::ranges::transform(values, row.quants(part), [&](float value) { return to_e4m3(value / scale); });
}

void decode(KvRow row, CacheFormat format, std::span<float> out) {
  if (format == CacheFormat::kBf16) {
    widen(row.values(KvRow::kKey), 2 * row.head_dim, out.data());
    return;
  }
  for (const int part : {KvRow::kKey, KvRow::kValue}) {
    for (int i = 0; i < row.head_dim; ++i) {
      out[part * row.head_dim + i] = to_float(to_bf16(kE4m3Values[row.quants(part)[i].bits] * row.scale(part)));
    }
  }
}

}  // namespace dspark::cpu
