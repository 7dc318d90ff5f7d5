#pragma once

#include <cstdint>
#include <span>

#include "kernels/weight.h"

namespace dspark {

/// Not finite if any of the values is not.
float largest_magnitude(std::span<const float> values);
/// A format holds only magnitudes below this.
float magnitude_limit(WeightFormat format);

/// The scale of a tile with this largest magnitude.
float fp8_scale(float largest);
void encode_fp8(std::span<const float> values, float scale, uint8_t* quants);

/// The scale byte of a block with this largest magnitude.
uint8_t mxfp4_scale(float largest);
/// Packs a block's 32 quantised values in order, as checkpoints have them.
void encode_mxfp4(const float* values, uint8_t scale, uint8_t* packed);
/// Moves whole blocks of packed values to their places in a resident row.
void arrange_mxfp4(std::span<const uint8_t> packed, uint8_t* quants);

/// Writes the kInt8 copy of a row, and its scales `scale_stride` words apart. Returns an upper bound of
/// |w - w'| + inputs * 2^-23 * (|w| + |w'|), in Euclidean norms, where w' is the copy: times |x|, that bounds how far
/// apart the two rows' dot products with x can be, when both are summed in fp32.
float encode_int8(std::span<const Bf16> row, int8_t* quants, ScaleWord* scales, int64_t scale_stride);

}  // namespace dspark
