#include "model/checkpoint/block_scaled_matrix.h"

#include <algorithm>

#include "base/error.h"
#include "base/minifloats.h"

namespace dspark {
namespace {

using Shape = std::vector<int64_t>;

constexpr CompressedScheme kBlockFp8Scheme{.bits = 8, .block_rows = 128, .block_columns = 128};

int64_t words_for(int64_t values, const CompressedScheme& scheme) { return ceil_div(values * scheme.bits, 32); }

Shape quants_shape(const CompressedScheme& scheme, int64_t outputs, int64_t inputs) {
  return {outputs, scheme.packed_integers ? words_for(inputs, scheme) : inputs};
}

Shape scales_shape(const CompressedScheme& scheme, int64_t outputs, int64_t inputs) {
  if (scheme.block_rows == 0) return {1};
  return {ceil_div(outputs, scheme.block_rows), scheme.block_columns == 0 ? 1 : ceil_div(inputs, scheme.block_columns)};
}

/// A group's `targets` name PyTorch's classes, which no file records, so the tensors tell which scheme is a module's.
/// Where none fits, it is the nearest, against which they are then refused.
CompressedScheme scheme_of(Checkpoint& checkpoint, const std::string& module, int64_t outputs, int64_t inputs) {
  const bool packed = checkpoint.contains(module + "weight_packed");
  const std::string quants = module + (packed ? "weight_packed" : "weight");
  std::vector<CompressedScheme> schemes = checkpoint.quantization().schemes;
  std::erase_if(schemes, [&](const CompressedScheme& scheme) { return scheme.packed_integers != packed; });
  if (schemes.empty()) {
    refuse("{}: {} is stored as {}, but none of config.json's config_groups has such weights",
           checkpoint.folder().string(), quants, packed ? "packed integers" : "FP8");
  }
  const auto has = [&](const std::string& name, const Shape& shape) {
    return checkpoint.contains(name) && checkpoint.tensor(name).shape == shape;
  };
  return std::ranges::max(schemes, {}, [&](const CompressedScheme& scheme) {
    return std::array{has(quants, quants_shape(scheme, outputs, inputs)),
                      has(module + "weight_scale", scales_shape(scheme, outputs, inputs)),
                      checkpoint.contains(module + "weight_zero_point") != scheme.symmetric};
  });
}

}  // namespace

BlockScaledMatrix::BlockScaledMatrix(Checkpoint& checkpoint, const std::string& module, int64_t outputs,
                                     int64_t inputs) {
  const QuantMethod method = checkpoint.quantization().method;
  const bool is_compressed = method == QuantMethod::kCompressed;
  if (!is_compressed && method != QuantMethod::kBlockFp8) refuse_method(checkpoint, module + "weight", "F8_E4M3");
  scheme_ = is_compressed ? scheme_of(checkpoint, module, outputs, inputs) : kBlockFp8Scheme;
  const Shape stored = quants_shape(scheme_, outputs, inputs);
  quants_ = scheme_.packed_integers ? &take(checkpoint, module + "weight_packed", stored, "I32")
                                    : &take(checkpoint, module + "weight", stored, "F8_E4M3");
  const Shape blocks = scales_shape(scheme_, outputs, inputs);
  scales_ = &take(checkpoint, module + (is_compressed ? "weight_scale" : "weight_scale_inv"), blocks);
  if (is_compressed || scales_->dtype != "F8_E8M0") scale_type_ = scales_->float_type();
  if (!scheme_.symmetric) {
    zeros_ = &take(checkpoint, module + "weight_zero_point", {words_for(outputs, scheme_), blocks[1]}, "I32");
  }
  // The weights' values depend on none of these, and activations are never quantised with stored scales.
  for (const char* unread : {"weight_shape", "input_scale", "input_zero_point"}) {
    const std::string name = module + unread;
    if (is_compressed && checkpoint.contains(name)) take(checkpoint, name, checkpoint.tensor(name).shape);
  }
  if (scheme_.block_rows == 0) scheme_.block_rows = static_cast<int>(outputs);
  if (scheme_.block_columns == 0) scheme_.block_columns = static_cast<int>(inputs);
}

void BlockScaledMatrix::decode(int row, Range columns, float* out) const {
  const int64_t first = row * quants_->shape[1];
  const int per_word = 32 / scheme_.bits;
  for (int k = columns.begin; k < columns.end;) {
    const int block = k / scheme_.block_columns;
    const float factor = scale(row, k);
    // Zero points are packed down a column. Where there are none, the offset is that of the sign alone.
    const int zero = zeros_ != nullptr ? unpack(*zeros_, row / per_word * zeros_->shape[1] + block, row % per_word)
                                       : 1 << (scheme_.bits - 1);
    for (const int end = std::min(columns.end, (block + 1) * scheme_.block_columns); k < end; ++k) {
      const float value = scheme_.packed_integers ? static_cast<float>(unpack(*quants_, first, k) - zero)
                                                  : kE4m3Values[std::to_integer<uint8_t>(quants_->bytes[first + k])];
      out[k - columns.begin] = value * factor;
    }
  }
}

std::optional<float> BlockScaledMatrix::fp8_scale(Range rows, Range columns) const {
  const auto in_one = [](Range range, int block) { return range.begin / block == (range.end - 1) / block; };
  if (scheme_.packed_integers || !in_one(rows, scheme_.block_rows) || !in_one(columns, scheme_.block_columns)) {
    return std::nullopt;
  }
  return scale(rows.begin, columns.begin);
}

void BlockScaledMatrix::check_scales() const { check_all_finite(*scales_); }

float BlockScaledMatrix::scale(int row, int column) const {
  const int64_t index = row / scheme_.block_rows * scales_->shape.back() + column / scheme_.block_columns;
  return scale_type_ ? float_at(scales_->bytes.data(), *scale_type_, index)
                     : e8m0_value(std::to_integer<uint8_t>(scales_->bytes[index]));
}

int BlockScaledMatrix::unpack(const StoredTensor& tensor, int64_t word, int index) const {
  const int bit = index * scheme_.bits;
  return std::to_integer<int>(tensor.bytes[word * 4 + bit / 8]) >> (bit % 8) & ((1 << scheme_.bits) - 1);
}

}  // namespace dspark
