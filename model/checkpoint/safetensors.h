#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/mapped_file.h"
#include "model/checkpoint/stored_tensor.h"

namespace dspark {

/// A mapped safetensors file. Opening it reads the header alone, and checks that the tensors fill the rest exactly.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  /// The header's `__metadata__`.
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

  bool contains(const std::string& name) const { return tensors_.contains(name); }
  /// Refuses a name that the file lacks.
  const StoredTensor& tensor(const std::string& name) const;

 private:
  std::filesystem::path path_;
  MappedFile file_;
  std::map<std::string, std::string> metadata_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace dspark
