#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "model/stored_tensor.h"

namespace dspark {

/// A model folder's tensors: one model.safetensors, or shards with an index. A shard is opened when one of its
/// tensors is first asked for, so the others need not be on disk.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder);

  const std::filesystem::path& folder() const { return folder_; }
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;
  /// Valid for as long as the checkpoint is.
  const StoredTensor& tensor(const std::string& name);

 private:
  std::filesystem::path folder_;
};

}  // namespace dspark
