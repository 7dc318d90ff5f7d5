#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/stored_matrix.h"
#include "model/weights/weight_table.h"

namespace dspark {

/// The stored matrices that a weight table names, found and checked but not yet read.
class WeightFiles {
 public:
  /// Tells the names that are for other ranks, or for another program.
  using IsForeign = std::function<bool(std::string_view name)>;

  /// Refuses, by name, a tensor that is missing, misshapen or of an unknown type, and one in `folder` that the table
  /// does not use, unless it is foreign. The target's folder is opened only for what `folder` lacks.
  WeightFiles(
      const WeightTable& table, const std::filesystem::path& folder, std::filesystem::path target = {},
      const IsForeign& is_foreign = [](std::string_view) { return false; });

  const StoredMatrix& operator[](const TensorName& tensor) const { return *found_.at(tensor.name); }

  /// For what is not a matrix.
  Checkpoint& checkpoint() { return own_; }

  /// A hash of a few bytes of each tensor that all ranks read: enough to tell two checkpoints apart without reading
  /// either.
  uint64_t fingerprint() const;

 private:
  std::unique_ptr<StoredMatrix> open(const TensorName& tensor, const Shapes& shapes);

  Checkpoint own_;
  std::filesystem::path target_folder_;
  std::optional<Checkpoint> target_;
  std::map<std::string, std::unique_ptr<StoredMatrix>> found_;
  std::set<std::string> read_by_all_;
};

}  // namespace dspark
