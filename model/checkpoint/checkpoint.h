#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/model_folder.h"
#include "model/checkpoint/quantization_config.h"
#include "model/checkpoint/safetensors.h"
#include "model/checkpoint/shard_index.h"
#include "model/checkpoint/stored_tensor.h"

namespace dspark {

/// A model folder's tensors: one model.safetensors, or shards with an index. A shard is opened when one of its
/// tensors is first asked for, so the others need not be on disk.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder);

  const std::filesystem::path& folder() const { return folder_; }
  /// Sorted.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;
  /// Refuses if several of these tensors' shards are missing, so that nobody fetches them one run at a time.
  void refuse_many_missing_shards(const std::vector<std::string_view>& names) const;
  /// Valid for as long as the checkpoint is.
  const StoredTensor& tensor(const std::string& name);
  JsonValue config() const { return read_model_config_if_any(folder_); }
  /// Read from config.json when first asked for, so that plain tensors load whatever that says of the others.
  const QuantizationConfig& quantization();

 private:
  const SafetensorsFile& shard_of(const std::string& name);

  std::filesystem::path folder_;
  /// Without one, `files_` holds the only file from the start.
  std::optional<ShardIndex> index_;
  std::map<std::string, SafetensorsFile> files_;
  std::optional<QuantizationConfig> quantization_;
};

}  // namespace dspark
