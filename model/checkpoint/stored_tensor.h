#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/float_types.h"

namespace dspark {

/// A tensor as it lies in a mapped safetensors file, whose owner must outlive it. Its bytes need not be aligned.
struct StoredTensor {
  std::filesystem::path file;
  std::string name;
  /// As the file spells it: "BF16", "I64".
  std::string dtype;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;

  /// Refuses, by file and name, any type but BF16, F16 and F32.
  FloatType float_type() const;
};

}  // namespace dspark
