#pragma once

#include <span>

#include "kernels/activation.h"
#include "kernels/cache.h"

// The CPU's conversions between floats and the formats of activations and cache rows.
namespace dspark::cpu {

void quantise(std::span<const float> values, const Fp8Rows& out, int row);
void decode(const Fp8Rows& in, int row, std::span<float> out);
/// Replaces the values with what their quantised values and scales would stand for.
void round_to_fp8(std::span<float> values);

/// FP8 is made from the values rounded to bf16, as on a GPU. That rounding is left in `latent`.
void write_latent(std::span<float> latent, const LatentCache& cache, const LatentRow& row);
/// The latent, then the key.
void decode(const LatentCache& cache, int slot, std::span<float> out);

/// FP8 is made from the values as they are, before any rounding to bf16.
void write_cached(std::span<const float> values, KvRow row, int part, CacheFormat format);
/// The key, then the value.
void decode(KvRow row, CacheFormat format, std::span<float> out);

}  // namespace dspark::cpu
