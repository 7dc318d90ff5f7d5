#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "model/checkpoint.h"
#include "model/weight_table.h"

namespace dspark {

/// The stored tensors that a weight table names, found and checked but not yet read.
class WeightFiles {
 public:
  /// Refuses, by name, a tensor that is missing, misshapen or not of a float type, and one in the drafter's checkpoint
  /// that the table does not use. The target's folder is opened only for what the drafter's lacks.
  WeightFiles(const WeightTable& table, const std::filesystem::path& drafter, std::filesystem::path target);

  const StoredTensor& operator[](const TensorName& tensor) const { return *found_.at(tensor.name); }

  /// A hash of a few bytes of each tensor: enough to tell two checkpoints apart without reading either.
  uint64_t fingerprint() const;

 private:
  const StoredTensor& find(const TensorName& tensor);

  Checkpoint drafter_;
  std::filesystem::path target_folder_;
  std::optional<Checkpoint> target_;
  std::map<std::string, const StoredTensor*> found_;
};

}  // namespace dspark
