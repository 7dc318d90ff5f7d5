#include "model/checkpoint/stored_matrix.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/minifloats.h"
#include "kernels/weight.h"
#include "model/checkpoint/block_scaled_matrix.h"
#include "model/checkpoint/int4_matrix.h"

namespace dspark {
namespace {

const uint8_t* bytes_of(const StoredTensor& tensor, int row) {
  return reinterpret_cast<const uint8_t*>(tensor.bytes.data()) + row * tensor.shape.back();
}

class FloatMatrix final : public StoredMatrix {
 public:
  FloatMatrix(Checkpoint& checkpoint, const std::string& name, const std::vector<int64_t>& shape)
      : values_(take(checkpoint, name, shape)), type_(values_.float_type()) {}

  void decode(int row, Range columns, float* out) const override {
    const int64_t first = row * values_.shape.back() + columns.begin;
    convert_to_float(values_.bytes.data() + first * size_of(type_), type_, {out, out + columns.size()});
  }

 private:
  const StoredTensor& values_;
  FloatType type_;
};

class Mxfp4Matrix final : public StoredMatrix {
 public:
  Mxfp4Matrix(Checkpoint& checkpoint, const std::string& name, int64_t outputs, int64_t inputs) {
    if (checkpoint.quantization().method != QuantMethod::kMxfp4) refuse_method(checkpoint, name + "_packed", "MXFP4");
    quants_ = &take(checkpoint, name + "_packed", {outputs, ceil_div(inputs, 2)}, "U8");
    scales_ = &take(checkpoint, name + "_scale", {outputs, ceil_div(inputs, kMxfp4Block)}, "U8");
  }

  void decode(int row, Range columns, float* out) const override {
    const Mxfp4Row stored = mxfp4_row(row);
    for (int k = columns.begin; k < columns.end;) {
      const int block = k / kMxfp4Block;
      const float factor = stored.scales[block] > kMaxMxfp4ScaleByte ? NAN : e8m0_value(stored.scales[block]);
      for (const int end = std::min(columns.end, (block + 1) * kMxfp4Block); k < end; ++k) {
        out[k - columns.begin] = kE2m1Values[stored.quants[k / 2] >> (k % 2 * 4) & 15] * factor;
      }
    }
  }

  void check_scales() const override {
    const auto largest = std::to_integer<uint8_t>(std::ranges::max(scales_->bytes));
    check_finite(e8m0_value(largest), *scales_);
    if (largest > kMaxMxfp4ScaleByte) {
      refuse("{}: {} holds a scale of 2^{}, but dspark takes at most 2^{}; the file is probably damaged",
             scales_->file.string(), scales_->name, largest - 127, kMaxMxfp4ScaleByte - 127);
    }
  }

  Mxfp4Row mxfp4_row(int row) const override { return {bytes_of(*quants_, row), bytes_of(*scales_, row)}; }

 private:
  const StoredTensor* quants_;
  const StoredTensor* scales_;
};

/// "X." of "X.weight". Only such tensors are ever quantised.
std::optional<std::string> module_of(const std::string& name) {
  if (!name.ends_with(".weight")) return std::nullopt;
  return name.substr(0, name.rfind('.') + 1);
}

}  // namespace

const StoredTensor& StoredMatrix::take(Checkpoint& checkpoint, const std::string& name,
                                       const std::vector<int64_t>& shape, std::string_view dtype) {
  if (!checkpoint.contains(name)) refuse("{}: {} is missing", checkpoint.folder().string(), name);
  const StoredTensor& tensor = checkpoint.tensor(name);
  if (tensor.shape != shape) {
    refuse("{}: {} has shape [{}], but config.json implies [{}]", tensor.file.string(), name,
           fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
  }
  if (!dtype.empty() && tensor.dtype != dtype) {
    refuse("{}: {} is stored as {}, but must be {}", tensor.file.string(), name, tensor.dtype, dtype);
  }
  return *tensors_.emplace_back(&tensor);
}

void StoredMatrix::refuse_method(Checkpoint& checkpoint, const std::string& name, std::string_view format) {
  const QuantMethod stated = checkpoint.quantization().method;
  refuse("{}: {} is stored as {}, but config.json {}", checkpoint.folder().string(), name, format,
         stated == QuantMethod::kNone ? "has no quantization_config"
                                      : fmt::format(R"(has the quant_method "{}")", name_of(stated)));
}

void StoredMatrix::check_finite(float value, const StoredTensor& tensor) {
  if (std::isfinite(value)) return;
  refuse("{}: {} holds a NaN or an infinite value; the file is damaged", tensor.file.string(), tensor.name);
}

float StoredMatrix::e8m0_value(uint8_t byte) {
  if (byte == 255) return NAN;
  return byte == 0 ? 0x1p-127F : minifloat::power_of_two(byte - 127);
}

void StoredMatrix::check_all_finite(const StoredTensor& tensor) {
  if (tensor.dtype == "F8_E8M0") {
    for (const std::byte byte : tensor.bytes) check_finite(e8m0_value(std::to_integer<uint8_t>(byte)), tensor);
    return;
  }
  const FloatType type = tensor.float_type();
  for (int64_t i = 0; i < std::ssize(tensor.bytes) / size_of(type); ++i)
    check_finite(float_at(tensor.bytes.data(), type, i), tensor);
}

void StoredMatrix::refuse_value(float value, std::string_view format) const {
  const StoredTensor& values = *tensors_.front();
  check_scales();
  check_finite(value, values);
  refuse("{}: {} holds {}, which is too large for {}; the file is probably damaged", values.file.string(), values.name,
         value, format);
}

bool holds_matrix(const Checkpoint& checkpoint, const std::string& name) {
  if (checkpoint.contains(name)) return true;
  const std::optional<std::string> module = module_of(name);
  return module && (checkpoint.contains(name + "_packed") || checkpoint.contains(*module + "qweight"));
}

std::unique_ptr<StoredMatrix> open_matrix(Checkpoint& checkpoint, const std::string& name,
                                          const std::vector<int64_t>& shape) {
  if (const std::optional<std::string> module = module_of(name); module && shape.size() == 2) {
    if (checkpoint.contains(*module + "qweight")) {
      return std::make_unique<Int4Matrix>(checkpoint, *module, shape[0], shape[1]);
    }
    const bool is_packed = checkpoint.contains(name + "_packed");
    if (is_packed || checkpoint.tensor(name).dtype == "F8_E4M3") {
      if (is_packed && checkpoint.quantization().method != QuantMethod::kCompressed) {
        return std::make_unique<Mxfp4Matrix>(checkpoint, name, shape[0], shape[1]);
      }
      return std::make_unique<BlockScaledMatrix>(checkpoint, *module, shape[0], shape[1]);
    }
    if (checkpoint.contains(name + "_scale_inv")) {
      refuse("{}: {} has block scales, but is stored as {}, not F8_E4M3", checkpoint.folder().string(), name,
             checkpoint.tensor(name).dtype);
    }
  }
  return std::make_unique<FloatMatrix>(checkpoint, name, shape);
}

}  // namespace dspark
