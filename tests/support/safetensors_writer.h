#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/float_types.h"

namespace dspark::test {

/// A tensor to be written. Nothing checks that its parts agree, so that tests can write bad files.
struct TensorData {
  std::string dtype;
  std::vector<int64_t> shape;
  std::string bytes;
};
using TensorMap = std::map<std::string, TensorData>;

/// `values` as they lie in memory, under any type's name.
template <class T>
TensorData raw_tensor(std::string dtype, std::vector<int64_t> shape, const std::vector<T>& values) {
  return {
      std::move(dtype), std::move(shape), {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
}

/// `values`, which must be finite in `type`, rounded to it.
TensorData float_tensor(FloatType type, std::vector<int64_t> shape, std::span<const float> values);

/// A file's content: the length of `header`, `header` and `data`.
std::string safetensors_bytes(std::string_view header, std::string_view data);

/// Writes a file, making its folders. The header is not padded, so the tensors are seldom aligned.
void write_safetensors(const std::filesystem::path& file, const TensorMap& tensors,
                       const std::map<std::string, std::string>& metadata = {});

/// Writes model.safetensors into `folder`, or else several shards and their index.
void write_checkpoint(const std::filesystem::path& folder, const TensorMap& tensors, int shards = 1);

}  // namespace dspark::test
